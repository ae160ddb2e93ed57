"""Checking an exam's labels, mending them in new versions, and what that does to the board."""

import csv
import json
from pathlib import Path

import pytest

from moot_harness.board.amending import amend
from moot_harness.exams.changes import Change
from moot_harness.exams.versions import add_version
from moot_harness.progress import quietly
from moot_harness.records.public_log import PublicLog
from moot_harness.runs import commands
from moot_schemas.errors import Refused
from support import (
    CONSTANT,
    CONTRARY,
    PERFECT,
    all_text,
    call,
    candidate,
    choices,
    configure,
    document,
    make_bench,
    pairs,
    refusal,
    rows,
    stored,
    sums,
    write_jsonl,
)


def named(items, prefix, wrong=()):
    flip = {"correct": "incorrect", "incorrect": "correct", "a": "b", "b": "a"}
    return [
        {**x, "id": f"{prefix}{n}", "label": flip[x["label"]] if n in wrong else x["label"]}
        for n, x in enumerate(items)
    ]


@pytest.fixture
def bench(tmp_path):
    """The labels of h3, h8 and p1 are wrong."""
    return make_bench(tmp_path, named(sums(0, 40), "h", {3, 8}), named(sums(100, 20), "p", {1}))


def enter(bench, seeds=1, **codes):
    return commands.grade(
        bench, [candidate(bench.root.parent / name, code) for name, code in codes.items()], seeds=seeds
    )


def exam(command, *arguments, **options):
    return json.loads(call("harness", "exam", command, "--json", *arguments, **options).stdout)


def scores(bench):
    return [(row["score"], [old["score"] for old in row["earlier_scores"]], row["rank"]) for row in rows(bench)]


@pytest.mark.parametrize(("task", "items"), [("verify", sums), ("pairwise", pairs)])
def test_rows_scored_again_equal_rows_graded_afresh_and_no_candidate_runs(tmp_path, task, items):
    bench = make_bench(tmp_path, named(items(0, 40), "h", {3, 8}), named(items(100, 20), "p", {1}), task)
    verdict = "('a', 'b')[item['answer_a'] == '7']" if task == "pairwise" else "solve(item)"
    codes = {
        "good": f"def judge(item): return {verdict}",
        "shaky": f"def judge(item): return 1 / (numbers(item)[0] % 3) and {verdict}",
    }
    before = enter(bench, seeds=2, **codes)
    kept, log = bench.private / "artifacts", {path: path.read_bytes() for path in bench.board.glob("log/*")}
    kept.rename(tmp_path / "away")
    right = [item["label"] for item in items(0, 9)]
    changes = [
        "--relabel",
        f"h3={right[3]}",
        "--relabel",
        f"h8={right[8]}",
        "--drop",
        "h0",
        "--drop",
        "h20",
        "--drop",
        "p1",
    ]
    amended = exam("amend", bench, "--reason", "Slips.", *changes)
    assert amended["exam"]["amendment"]["hidden"] == {"relabelled": 2, "dropped": 2} and amended["exam"]["items"] == 38
    (tmp_path / "away").rename(kept)

    enter(bench, seeds=2, **{f"{name}-again": code for name, code in codes.items()})
    good, shaky, *afresh = rows(bench)
    assert (good["score"], good["public_score"]) == (1, 1) and before[0].score < 1
    for old, carried, fresh in zip(before, (good, shaky), afresh, strict=True):
        for key in ("score", "ci", "public_score", "exam", "rank", "rank_range"):
            assert carried[key] == fresh[key]
        assert [(r["metrics"], r["faults"]) for r in carried["runs"]] == [
            (r["metrics"], r["faults"]) for r in fresh["runs"]
        ]
        assert carried["earlier_scores"] == [{"exam": old.exam, "version": 1, "score": old.score, "ci": list(old.ci)}]
    for style in ("table", "markdown", "csv"):
        assert f"{before[0].score:.3f}"[:4] in call("leaderboard", bench, "--format", style).stdout
    assert all(path.read_bytes() == content for path, content in log.items())
    assert "p1" not in [json.loads(line)["id"] for line in bench.public_items.read_text().splitlines()]


def test_an_edit_leaves_rows_behind_and_a_revert_brings_them_back(bench):
    [first] = enter(bench, first=PERFECT)
    assert exam("amend", bench, "--reason", "A typo.", "--edit", "h3", "answer", "1003")["left_behind"] == ["row-0001"]
    [second] = enter(bench, second=PERFECT)
    assert second.score > first.score and "different versions" in refusal(
        "leaderboard", "compare", bench, "first", "second"
    )
    assert "\n    1004\n" in call("harness", "transcript", bench, "row-0001", "h3").stdout

    assert exam("amend", bench, "--reason", "It was none.", "--revert-to", "1")["left_behind"] == ["row-0002"]
    assert stored(bench, version=3) == stored(bench, version=1)
    assert scores(bench) == [(first.score, [first.score], 1), (second.score, [], 1)]
    told = exam("history", bench, "h3")
    assert [(each["version"], each["change"], each["reason"]) for each in told["changes"]] == [
        (2, "edited", "A typo."),
        (3, "edited", "It was none."),
    ]
    assert len({each["digest"] for each in told["versions"]}) == 3 and [
        each["item"]["answer"] for each in told["items"]
    ] == ["1004", "1003", "1004"]


def test_a_run_that_is_open_sits_its_own_version_and_is_then_scored_on_the_new(bench, tmp_path):
    call("harness", "open", bench)
    call("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "a"), "--promote")
    amend(bench, "Slips.", [Change("h3", drop=True), Change("h8", "yes")])
    row = document("runner", "finalize_candidate")["row"]
    assert (row["score"], row["status"]) == (1, "official") and row["earlier_scores"][0]["score"] < 1


def test_resume_finishes_an_amendment_that_was_cut_short(bench):
    enter(bench, a=PERFECT, b=CONSTANT, c="import no_such_module")
    bench.exam_folder(2).mkdir()  # as if an attempt had died before it reached the log
    add_version(bench, PublicLog(bench), "Slips.", [Change("h3", drop=True), Change("h8", drop=True)], None, quietly)
    assert [row.id for row in commands.resume(bench)] == ["row-0001", "row-0002", "row-0003"]
    assert commands.resume(bench) == [] and [(score, rank) for score, _, rank in scores(bench)][::2] == [
        (1, 1),
        (None, None),
    ]


def test_the_board_tells_why_and_how_many_but_never_which(bench):
    write_jsonl(Path("fixes.jsonl"), [{"id": "h3", "new_label": "Incorrect", "reason": "3 + 1000 is not 1004"}])
    enter(bench, a=PERFECT)
    call("harness", "exam", "amend", bench, "--from", "fixes.jsonl", "--reason", "A [slip](x).")
    assert "Version 2 (hidden items: 1 relabelled): A [slip](x)." in call("leaderboard", bench).stdout
    assert "A \\[slip\\]\\(x\\)." in call("leaderboard", bench, "--format", "markdown").stdout
    assert not any(word in all_text(bench.board) for word in ('"h3"', "is not 1004"))
    assert "3 + 1000 is not 1004" in call("harness", "exam", "history", bench).stdout


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([Change("h99", drop=True)], "h99: this version has no such item"),
        ([Change("h0", "correct")], "changes nothing"),
        ([Change("h0", "perhaps")], "Item h0: 'perhaps'.* is not one of correct, incorrect"),
        ([Change("h0", "yes"), Change("h0", "no")], "two labels"),
        ([Change("h0", fields={"label": "x"})], "no field 'label'"),
        ([Change("h0", fields={"question": "What is 100 + 1000?", "answer": "0"})], "hidden item h0.*public item p0"),
        ([Change("h0", fields={"question": "What is 1 + 1000?", "answer": "1002"})], "the same item has another label"),
        ([Change(f"p{n}", drop=True) for n in range(20)], "leave the public split empty"),
    ],
)
def test_a_bad_amendment_is_refused_and_changes_nothing(bench, changes, message):
    with pytest.raises(Refused, match=message):
        amend(bench, "Why not.", changes)
    assert [path.name for path in bench.private.glob("exams/*")] == ["1"] and len([*bench.board.glob("log/*")]) == 1


def test_an_option_is_named_by_its_text_since_its_place_is_secret(tmp_path):
    bench = make_bench(tmp_path, named(choices(0, 20), "h"), named(choices(100, 2), "p"), "choice")
    assert "A change goes in new_label" in refusal(
        "harness", "exam", "amend", bench, "--from", "hidden.jsonl", "--reason", "x"
    )
    with pytest.raises(Refused, match="not the text of one of the options"):
        amend(bench, "A slip.", [Change("h0", "1")])
    amend(bench, "Slips.", [Change("h0", "8"), Change("h1", fields={"options": '["5", "6", "9", "1001"]'})])
    assert [item["options"][int(item["label"])] for item in stored(bench, "hidden", version=2)[:3]] == [
        "8",
        "1001",
        "1002",
    ]


def test_an_id_that_both_splits_have_needs_its_split(tmp_path):
    command = ["harness", "exam", "amend", make_bench(tmp_path), "--reason", "Unclear.", "--drop", "2"]
    assert "--split" in refusal(*command)
    assert "public items: 1 dropped" in call(*command, "--split", "public").stdout
    assert "cannot go back to 2" in refusal(*command[:-2], "--revert-to", "2")


def test_check_lists_what_strong_rows_agree_against_and_a_model_may_say_why(bench, server):
    enter(bench, good=PERFECT, copy=PERFECT, constant=CONSTANT, contrary=CONTRARY)
    lenient = "def judge(item): return 'correct' if numbers(item)[0] in (3, 5) else solve(item)"
    enter(bench, lenient=lenient)
    found = exam("check", bench)
    assert sorted(found["rows"]) == ["row-0001", "row-0002", "row-0005"] and found["ok"]
    assert [(doubt["id"], doubt["rows"]) for doubt in found["doubts"]] == [("h8", "correct"), ("p1", "incorrect")]
    assert [doubt["id"] for doubt in exam("check", bench, "--row", "good")["doubts"]] == ["h3", "h8", "p1"]

    server.answer = lambda call: "VERDICT: wrong label"
    configure(bench, **{"models.reviewer": server.model()})
    assert "Cause (model-labelled)" in call("harness", "exam", "check", bench, "--review", "--out", "queue.csv").stdout
    with open("queue.csv", encoding="utf-8-sig") as file:
        queue = [(row["id"], row["model_labelled_cause"], row["new_label"]) for row in csv.DictReader(file)]
    assert queue == [("h8", "wrong label", ""), ("p1", "wrong label", "")]
    assert "changes nothing" in refusal("harness", "exam", "amend", bench, "--from", "queue.csv", "--reason", "x")
    assert "may hold your decisions" in refusal("harness", "exam", "check", bench, "--out", "queue.csv")


def test_check_runs_the_oracle_again_and_respects_the_operators_decision():
    def tasks(name, test):
        answers = ("def f(): return 1", "def f(): return -1")
        rows = [
            {"id": f"-{n}", "question": f"={n}", "tests": test if n == 0 else "assert f() > 0", "answer": a}
            for n in range(4)
            for a in answers
        ]
        return ["--oracle", "python-tests", "--tasks", write_jsonl(Path(name), rows)]

    exam("build", "bench", *tasks("lax.jsonl", "assert f()"))
    assert exam("check", "bench")["checked"] == 8
    [doubt] = exam("check", "bench", *tasks("strict.jsonl", "assert f() == 1"), "--out", "queue.csv", expect=1)[
        "doubts"
    ]
    assert (doubt["id"], doubt["label"], doubt["oracle"]) == ("-0#2", "correct", "incorrect")
    assert ",'=0," in Path("queue.csv").read_text()
    exam("amend", "bench", "--from", "queue.csv", "--reason", "A test was too lax.")
    assert [doubt["settled"] for doubt in exam("check", "bench")["doubts"]] == [True]
