"""Rows, ranks and the four formats, from real runs."""

import csv
import io
import json
import shutil

import pytest

from moot_harness.runs import commands
from moot_schemas import __version__
from moot_schemas.text import width
from support import CONSTANT, CONTRARY, PERFECT, call, candidate, document, entries, make_bench, refusal, rows, sums

ODD = "=cmd|[/oops] <b>*x*</b> 漢字 and a name that goes on and on"
JUDGES = {
    "perfect": PERFECT,
    "twin": PERFECT,
    "nearly": "def judge(item): assert numbers(item)[0] > 1; return solve(item)",
    "coin": "import random\ndef judge(item): return random.choice(['correct', 'incorrect'])",
    "constant": CONSTANT,
    ODD: CONTRARY,
    "broken": "import no_such_module",
}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """A copy of the board folder alone, as a stranger would hold it."""
    folder = tmp_path_factory.mktemp("board")
    bench = make_bench(folder, sums(0, 1000), sums(2000, 20))
    for name, code in JUDGES.items():
        commands.grade(bench, [candidate(folder / "judge", code)], entrant=name)
    return shutil.move(bench.board, folder / "copy")


def test_a_perfect_a_constant_and_a_random_judge_score_as_they_should(board):
    scores = {row["entrant"]: row["score"] for row in rows(board)}
    assert (scores["perfect"], scores[ODD], scores["broken"]) == (1, 0, None)
    assert (scores["constant"], scores["coin"]) == (pytest.approx(1 / 3), pytest.approx(0.5, abs=0.08))


def test_equals_share_a_rank_and_only_scores_rank(board):
    assert [(row["rank"], row["rank_range"]) for row in rows(board)] == [
        *[(1, [1, 3]), (1, [1, 3]), (3, [1, 3])],
        *[(4, [4, 4]), (5, [5, 5]), (6, [6, 6]), (None, None)],
    ]


def test_a_row_carries_its_provenance(board):
    shown = document("leaderboard", "show", board)
    row = next(row for row in shown["rows"] if row["entrant"] == "nearly")
    [run] = row["runs"]
    assert row["exam"] == shown["exams"][0]["digest"] and row["ci"][0] < row["score"] < row["ci"][1]
    assert row["versions"]["moot"] == __version__ and row["versions"]["sandbox"].startswith("bubblewrap 0.")
    assert (row["held"], row["settings"]["candidate"]["item_time"]) == ("shell", 10)
    assert (run["seed"], run["selected_by"], run["faults"]) == (1, "finalized", {"crash": 2})
    assert run["history"] == [run["candidate"]] and run["candidate"]["public_score"] == 1
    assert [event["step"] for event in run["events"]] == ["submitted", "finalized", "valid"]


def test_the_board_holds_paired_errors_to_two_digits_and_no_replicates(board):
    errors = entries(board)[-3]["publication"]["paired_errors"]
    assert len(errors) == 5 and all(error == float(f"{error:.2g}") for error in errors)
    assert max(len(json.dumps(entry)) for entry in entries(board)) < 3000


def test_the_table_fits_80_columns(board):
    lines = call("leaderboard", board).stdout.splitlines()
    assert max(map(width, lines)) == 80
    assert lines[2].split() == ["Rank", "Entrant", "Hidden", "[95%", "interval]", "Public", "Gap", "Faults", "Row"]
    assert lines[5].split()[:3] + lines[5].split()[5:] == ["1-3", "nearly", "0.998", "1.000", "+0.002", "2", "row-0003"]
    assert len({width(line) for line in lines[3:10]}) == 1 and "=cmd|[/oops]" in lines[8]


def test_names_stay_text_in_markdown_and_csv(board):
    assert r"| =cmd\|\[/oops\] \<b\>\*x\*\</b\> 漢字" in call("leaderboard", board, "--format", "markdown").stdout
    table = list(csv.DictReader(io.StringIO(call("leaderboard", "show", board, "--format", "csv").stdout)))
    assert (table[5]["entrant"], table[5]["score"], table[6]["score"]) == ("'" + ODD, "0.0", "")
    assert float(table[2]["gap"]) == pytest.approx(0.002)


def test_compare_is_paired_and_needs_only_the_board(board):
    close = document("leaderboard", "compare", board, "row-0001", "nearly")
    assert close["better"] is None and close["p"] > 0.2 and close["ci"][0] < 0 < close["ci"][1]
    clear = document("leaderboard", "compare", board, "constant", "perfect")
    assert (clear["better"], clear["difference"]) == ("row-0001", pytest.approx(-2 / 3)) and clear["p"] < 1e-6
    assert "perfect (row-0001) is better" in call("leaderboard", "compare", board, "constant", "perfect").stdout
    assert "no score to compare" in refusal("leaderboard", "compare", board, "row-0001", "row-0007")
    assert "no row or entrant 'row-0099'" in refusal("leaderboard", "compare", board, "row-0001", "row-0099")
