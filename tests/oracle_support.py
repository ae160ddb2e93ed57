"""Label a few answers through `exam build`, in real sandboxes."""

from pathlib import Path

from moot_harness.exams.build import build
from support import stored, write_jsonl

# An exam needs two tasks with a labelled answer.
FILLER_FIELDS = {
    "python-tests": {"tests": "assert f() == 1", "answer": "def f(): return 1"},
    "io-tests": {"tests": [["", "1"]], "answer": "print(1)"},
    "grid": {"reference": "1", "answer": "1"},
}


def build_labels(oracle, tasks_path, *arguments, **options):
    """Build an exam, and return each answer's label, or the reason why it or its task was left out, by id."""
    built = build(Path("bench"), oracle, tasks_path, *arguments, **options)
    return {item["id"]: item["label"] for item in stored("bench")} | {each.id: each.reason for each in built.left_out}


def label_tasks(oracle, tasks, **options):
    """Label `tasks`, a dict from an id to the task's fields, among which `answers` is a list."""
    filler_rows = [{"id": name, "question": name, **FILLER_FIELDS[oracle]} for name in ("filler-1", "filler-2")]
    rows = [
        {"id": task_id, "question": task_id, **fields, "answers": None, "answer": answer}
        for task_id, fields in tasks.items()
        for answer in fields["answers"]
    ]
    labels = build_labels(oracle, write_jsonl(Path("tasks.jsonl"), rows + filler_rows), **options)
    return {name: label for name, label in labels.items() if not name.startswith("filler")}


def label_answers(oracle, task, answers, **options):
    """Label `answers` to the one `task`, and return the labels by answer."""
    labels = label_tasks(oracle, {"task": {**task, "answers": answers}}, **options)
    return {answer: labels.get(f"task#{number}") or labels["task"] for number, answer in enumerate(answers, 1)}


def assert_labels(oracle, task, correct, incorrect, **options):
    expected = dict.fromkeys(correct, "correct") | dict.fromkeys(incorrect, "incorrect")
    assert label_answers(oracle, task, list(expected), **options) == expected
