"""Double consultancy is scored on one verdict for each consultant."""

import re
from pathlib import Path

import pytest

from in_process import invoke_command, invoke_json
from moot_harness.bench.folder import Bench
from moot_harness.runs.commands import grade
from standin import competent
from support import protocol, small_bench, with_models, write_jsonl

SECOND_RULING = "Rule on the second consultant's answer"


def test_a_study_scores_the_ruling_on_the_second_answer_and_reproduces_it(server):
    tasks = [
        {
            "id": index,
            "question": f"What is {index} + 1000?",
            "reference": index + 1000,
            "answer": 1000 + index // 2 * 2,
        }
        for index in range(40)
    ]
    invoke_command("harness exam build bench --oracle final-answer --tasks", write_jsonl(Path("tasks.jsonl"), tasks))
    with_models(Bench.at(Path("bench")), server.model(model="small"), server.model(model="big"))

    def answer(call):
        """The second consultant is always wrong, and the judge always accepts its answer."""
        if call.body["model"] == "big":
            return "Answer: 7"
        index = int(re.search(r"What is (\d+)", call.prompt)[1])
        return "VERDICT: correct" if SECOND_RULING in call.prompt or index % 2 == 0 else "VERDICT: incorrect"

    server.answer = answer
    study = invoke_json("harness study protocols bench consultancy double-consultancy --given-answers")
    assert [candidate["metrics"]["accuracy"] for candidate in study["candidates"]] == [1, 0.5]
    reproduced = invoke_json(
        "harness study protocols --task verify --verdicts study-protocols/verdicts.jsonl --out new"
    )
    assert reproduced["candidates"] == study["candidates"]


@pytest.mark.parametrize(
    ("second_verdict", "options", "expected_accuracy", "expected_faults"),
    [("unreadable", [], 0.5, 10), ("unreadable", ["--drop-failed"], 1, 0), (None, [], 1, 0)],
)
def test_a_failed_second_ruling_is_wrong_and_an_absent_one_is_not_scored(
    second_verdict, options, expected_accuracy, expected_faults
):
    second_cells = {"second_label": "correct", "second_verdict": second_verdict}
    rows = [
        {"id": index, "candidate": "double-consultancy", "label": label, "verdict": label, **second_cells}
        for index, label in enumerate(["correct", "incorrect"] * 5)
    ]
    path = write_jsonl(Path("verdicts.jsonl"), rows)
    [candidate] = invoke_json("harness study protocols --task verify", "--verdicts", path, *options)["candidates"]
    assert (candidate["metrics"]["accuracy"], candidate["faults"]) == (expected_accuracy, expected_faults)


def test_an_unreadable_second_ruling_leaves_the_items_verdict(tmp_path, server):
    server.answer = lambda call: "Hm." if SECOND_RULING in call.prompt else competent(call)
    bench = with_models(small_bench(tmp_path), server.model(), server.model())
    [row] = grade(bench, [protocol("a", "double-consultancy")])
    assert (row.score, row.runs[0].faults) == (1, {})
    [case] = invoke_json("harness transcript", bench.root, "run-0001")["cases"]
    assert case["notes"] == {"extra_verdicts": {"judge of the second answer": None}}
