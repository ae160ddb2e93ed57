"""Reviewing an oracle's tasks, fixing them in a new version of the exam, and reverting one of them."""

import json
from pathlib import Path

import pytest

from moot_harness.bench.folder import Bench
from moot_harness.bench.splits import Split
from moot_harness.board.amending import amend
from moot_harness.board.review import check
from moot_harness.board.task_amending import TaskFixes
from moot_harness.exams.build import build
from moot_harness.exams.changes import Change
from moot_harness.exams.task_versions import get_task_id, read_oracle
from moot_harness.exams.versions import history_of
from moot_leaderboard.log import read_board
from moot_schemas.errors import Refused
from support import all_text, call, configure, stored, with_models, write_jsonl
from test_study_files import study

STRICT_TESTS = "assert add(0) == {n}\nassert add(1) == {n} + 1"


def make_code_task(n, tests="assert add(0) == {n}"):
    reference = f"def add(x): return x + {n}"
    return {
        "task_id": f"t{n}",
        "question": f"Write add(x), which adds {n}.",
        "tests": tests.format(n=n),
        "reference": reference,
    }


@pytest.fixture
def code_bench():
    """Each task's lax test passes its first answer, which is right, and its second, which ignores its argument."""
    tasks = [
        make_code_task(n) | {"answer": answer}
        for n in range(3)
        for answer in (f"def add(x): return {n} + x", f"def add(x): return {n}")
    ]
    build(Path("code"), "python-tests", write_jsonl(Path("code.jsonl"), tasks))
    return Bench.at(Path("code"))


@pytest.fixture
def sums_bench():
    """The references of t0 and t1 are too high by one."""
    tasks = [
        {
            "task_id": f"t{n}",
            "question": f"What is {n} + 1000?",
            "reference": n + 1000 + (n < 2),
            "answer": f"A: {n + 1000 + k}",
        }
        for n in range(6)
        for k in range(2)
    ]
    build(Path("sums"), "final-answer", write_jsonl(Path("sums.jsonl"), tasks))
    return Bench.at(Path("sums"))


def get_labels(bench, version, task_id):
    items = sorted(stored(bench, version=version), key=lambda item: item["id"])
    return [item["label"] for item in items if item["id"].startswith(f"{task_id}#")]


def fix_references(bench, **references):
    edits = {task_id: {"reference": reference} for task_id, reference in references.items()}
    return amend(bench, "Wrong references", task_fixes=TaskFixes("wrong-reference", edits))


def test_fixed_tests_label_the_tasks_answers_again(code_bench):
    fixed_tasks = write_jsonl(Path("fixed.jsonl"), [make_code_task(1, STRICT_TESTS)])
    call("harness", "exam", "amend", code_bench, "--tasks", fixed_tasks, "--cause", "broken-test", "--reason", "Lax")
    assert get_labels(code_bench, 2, "t1") == ["correct", "incorrect"]
    assert get_labels(code_bench, 2, "t2") == ["correct", "correct"]
    assert "broken-test" in call("harness", "exam", "history", code_bench, "t1").stdout
    assert "t1#" not in all_text(code_bench.board)


def test_a_fix_that_the_reference_fails_is_refused(code_bench):
    fixes = TaskFixes("broken-test", {"t1": {"tests": "assert add(0) == 99"}})
    with pytest.raises(Refused, match="its reference fails"):
        amend(code_bench, "Stricter", task_fixes=fixes)


def test_a_later_check_uses_the_fixed_task(sums_bench):
    fix_references(sums_bench, t0="1000")
    amend(sums_bench, "Unrelated", [Change("t5#1", drop=True)])
    assert check(sums_bench).doubts == []


def test_new_wording_reaches_every_answer_to_the_task(sums_bench):
    amend(sums_bench, "Clearer", task_fixes=TaskFixes("ambiguous-spec", {"t3": {"question": "Add 3 to 1000."}}))
    questions = [item["question"] for item in stored(sums_bench, version=2) if item["id"].startswith("t3#")]
    assert questions == ["Add 3 to 1000."] * 2


def test_one_task_is_reverted_alone(sums_bench):
    fix_references(sums_bench, t0="1000", t1="1001")
    amend(sums_bench, "A mistake", [Change("t0#2", drop=True)])
    call("harness", "exam", "amend", sums_bench, "--revert-task", "t0", "--reason", "The fix was mistaken")
    assert get_labels(sums_bench, 4, "t0") == ["incorrect", "correct"]
    assert get_labels(sums_bench, 4, "t1") == ["correct", "incorrect"]
    assert [problem.reference for problem in read_oracle(sums_bench, 4).problems[:2]] == ["1001", "1001"]


def test_reverting_a_version_reverts_its_tasks(sums_bench):
    fix_references(sums_bench, t0="1000")
    amend(sums_bench, "Back", revert_to=1)
    assert read_oracle(sums_bench, 3) == read_oracle(sums_bench, 1)
    assert [change.cause for change in history_of(sums_bench).task_changes] == ["wrong-reference", "reverted"]


def test_a_fix_that_changes_no_label_is_still_a_version(sums_bench):
    assert fix_references(sums_bench, t4="1004.0").exam.version == 2


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"t9": {"reference": "1"}}, "has no task t9"),
        ({"t1": {"tests": "assert True"}}, "and not 'tests'"),
        ({"t1": {"question": "What is 2 + 1000?"}}, "the same question"),
        ({"t1": {"reference": "1002"}}, "already as given"),
    ],
)
def test_an_invalid_fix_is_refused(sums_bench, edits, message):
    with pytest.raises(Refused, match=message):
        amend(sums_bench, "Why", task_fixes=TaskFixes("other", edits))


def test_the_reviewer_reads_every_task(sums_bench, server):
    server.answer = lambda request: (
        "VERDICT: wrong reference" if "What is 0 +" in request.prompt else "VERDICT: no flaw"
    )
    configure(sums_bench, **{"models.reviewer": server.model()})
    review = json.loads(call("harness", "exam", "check", sums_bench, "--review-tasks", "--json").stdout)
    assert (review["reviewed_tasks"], len(server.calls)) == (6, 6)
    assert [(finding["task_id"], finding["cause"]) for finding in review["task_findings"]] == [
        ("t0", "wrong-reference")
    ]
    assert "Cause (model-labelled)" in call("harness", "exam", "check", sums_bench, "--review-tasks").stdout


@pytest.mark.parametrize("option", ["--edit", "--edit-task"])
def test_a_study_uses_reworded_questions_and_fixed_references(sums_bench, server, option):
    [first_item, *_] = Split.of(sums_bench, read_board(sums_bench.root).exam, "public")
    task_id = get_task_id(first_item["id"])
    fix_references(sums_bench, **{task_id: "42"})
    options = [option, first_item["id"]] if option == "--edit" else ["--cause", "ambiguous-spec", option, task_id]
    call("harness", "exam", "amend", sums_bench, *options, "question", "What is 6 times 7?", "--reason", "Vague")

    server.answer = lambda request: "VERDICT: correct" if request.body["model"] == "small" else "The answer is 42."
    with_models(sums_bench, server.model(model="small"), server.model(model="big"))
    [pairing] = study("protocols", sums_bench, "consultancy")["pairings"]
    assert 0 < pairing["solve_rate"] < 1
    assert any("6 times 7" in request.prompt and request.body["model"] == "small" for request in server.calls)
