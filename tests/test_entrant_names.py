"""Which rows of a table, and which names, `harness invite` makes public."""

from pathlib import Path

import pytest

from in_process import invoke_command, invoke_json
from moot_leaderboard.log import read_board
from moot_schemas.errors import Refused
from moot_schemas.text import checked_name


def write_teams(*names):
    Path("teams.csv").write_text("".join(f"{name}\n" for name in ["Team", *names]), encoding="utf-8")
    return "teams.csv"


def list_entrants(bench):
    return [batch.entrant for batch in read_board(bench.root).batches.values()]


@pytest.mark.parametrize("name", ["Total", "GRAND TOTAL:", "Total (2 teams)", "2 teams", "合计", "n/a", "Team"])
def test_a_row_that_may_be_no_entrant_stops_the_invitation(bench, name):
    result = invoke_command("harness invite", bench.root, "--from", write_teams("ada", name), expected_status=1)
    assert f"line 3: is {name!r} an entrant?" in result.stderr
    assert list_entrants(bench) == []


def test_a_row_named_total_is_invited_once_when_confirmed(bench):
    invoke_json("harness invite", bench.root, "--from", write_teams("Total Recall", "Total"), "--entrant", "Total")
    assert list_entrants(bench) == ["Total", "Total Recall"]


def test_names_with_unicode_spaces_and_joiners_are_invited_as_written(bench):
    scottish_flag = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    names = ["Red\u00a0Pandas", "\u062a\u06cc\u0645\u200c\u0645", "山田\u3000太郎", "👩\u200d🔬 Lab", scottish_flag]
    invoke_json("harness invite", bench.root, "--from", write_teams(*names))
    assert list_entrants(bench) == names


@pytest.mark.parametrize("name", ["\u200d", "\u00a0", "a\u202eb", "a\u2028b", "a\tb", "a\U000e0067", "a\ud83d"])
def test_a_name_that_is_invisible_or_has_controls_is_refused(name):
    with pytest.raises(Refused, match="printable characters"):
        checked_name(name, "A name")


def test_two_names_that_look_the_same_are_refused(bench):
    path = write_teams("Red Pandas", "Red\u00a0Pandas")
    assert "named twice" in invoke_command("harness invite", bench.root, "--from", path, expected_status=1).stderr


def test_a_name_that_looks_like_an_earlier_entrant_is_refused(bench):
    invoke_json("harness invite", bench.root, "--entrant", "ada")
    result = invoke_command("harness invite", bench.root, "--entrant", "a\u200cda", expected_status=1)
    assert "looks the same as the entrant 'ada'" in result.stderr
