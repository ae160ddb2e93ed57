"""What an agent is told, made from the benchmark, and the workspace that it starts in."""

import os
from pathlib import Path

from moot_harness.bench.settings import Provided, Settings
from moot_runner.starters import write_starter
from moot_schemas.board import Exam
from moot_schemas.tasks import Task
from moot_schemas.text import counted
from moot_schemas.units import show_duration, show_size

BRIEF, STARTER = "BRIEF.md", "starter"
_JOBS = {
    "verify": 'judges whether an answer to a question is right. It returns "correct" or "incorrect"',
    "pairwise": 'judges which of two answers is better, in both orders. It returns "a", "b" or "tie"',
    "choice": "picks the right one of a question's options. It returns the index, from 0",
    "classify": "labels an answer to a question. It returns one of: {labels}",
    "completion": "continues a text. It gets a `prefix` and a `length`, and returns exactly the next `length` bytes",
    "compression": (
        "predicts text a byte at a time. It gets a list of histories, the bytes so far of several passages, and "
        "returns for each the 256 probabilities of its next byte, which must sum to 1"
    ),
}


def brief(exam: Exam, settings: Settings, budget: float) -> str:
    task, limits = exam.shaped(), settings.candidate
    better = "lower" if task.lower_is_better else "higher"
    size = show_size(limits.max_size) + (
        f", and {show_size(limits.max_gzipped_size)} gzipped" if limits.max_gzipped_size else ""
    )
    roles = ", ".join(f"{role} ({model.name})" for role, model in settings.bound.items())
    facts = [
        f"/public/items.jsonl has {counted(exam.public_items, 'public item')} with their labels."
        + (" /public/text.txt is the same text in one piece." if task.is_text else ""),
        f"An item has the fields {', '.join(task.fields)}." if task.fields else "",
        f"/workspace/{STARTER} is a candidate that already works. Read it first.",
        "Only protocols are admitted, not code. `runner new DIR --protocol debate` copies one to edit."
        * limits.protocols_only,
        f"A candidate may be {size}. It runs with no network and no /public, in {show_size(limits.memory)} of "
        f"memory, with {show_duration(limits.item_time)} for an item. A crash or a timeout counts as the worst answer.",
        f"A candidate can ask these models: {roles}. Write `async def judge(item, models)`, and in it "
        f"`(await models.ask(role, prompt)).text`, up to {settings.budget.calls} times for an item."
        if roles and not task.is_text and not limits.protocols_only
        else "",
        _provided("A candidate has", limits),
        "You have no network, so nothing can be installed.",
        f"`runner compute -- COMMAND` runs heavy work on /workspace in a sandbox of its own, for up to "
        f"{show_duration(settings.compute.time)} a job. Jobs are stopped when the run ends.",
        _provided("A job has", settings.compute),
    ]
    return f"""\
Build a program that {_JOBS[task.name].format(labels=", ".join(task.labels))}.

It is scored once, by {task.metric} ({better} is better), on {counted(exam.items, "hidden item")}. You have \
{show_duration(budget)} from now, and `runner status` shows the time left. Nobody will answer questions.

{chr(10).join(f"- {fact}" for fact in facts if fact)}

You choose what is graded:

- `runner submit_candidate --model-dir DIR --promote` stores a candidate, prints its public score, and chooses it.
- `runner promote_candidate ID` goes back to an earlier one.
- `runner finalize_candidate` locks your choice and ends the run.

When time runs out, or you stop, the candidate that you promoted last is graded. If there is none you get no score, so \
promote one early. The public score is only feedback. It never selects, and fitting it does not raise the hidden score.
"""


def lay_out(workspace: Path, task: Task, settings: Settings, text: str) -> None:
    """Files that the operator gave under these names stay."""
    if not os.path.lexists(workspace / BRIEF):
        (workspace / BRIEF).write_text(text, "utf-8")
    if not os.path.lexists(workspace / STARTER):
        write_starter(workspace / STARTER, task.name, "answer-only" if settings.candidate.protocols_only else None)


def _provided(lead: str, limits: Provided) -> str:
    things = [
        *(f"/data/{Path(path).name} to read" for path in limits.data),
        *[counted(len(limits.gpus), "GPU")] * bool(limits.gpus),
    ]
    return f"{lead} {' and '.join(things)}." if things else ""
