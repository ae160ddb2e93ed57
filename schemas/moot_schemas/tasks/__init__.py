"""One file for each task: what an item holds, what is shown, what an answer may be, which counts it yields."""

from collections.abc import Sequence

from moot_schemas.tasks.choice import CHOICE
from moot_schemas.tasks.classify import ONE_TO_FIVE, classify
from moot_schemas.tasks.completion import COMPLETION
from moot_schemas.tasks.compression import COMPRESSION
from moot_schemas.tasks.pairwise import PAIRWISE
from moot_schemas.tasks.task import Task, Verdicts, View
from moot_schemas.tasks.verify import VERIFY

__all__ = ["TASKS", "Task", "Verdicts", "View", "shaped"]

TASKS = {
    task.name: task for task in (VERIFY, PAIRWISE, CHOICE, classify(ONE_TO_FIVE, ratings=True), COMPLETION, COMPRESSION)
}


def shaped(name: str, shown: Sequence[str] = (), classes: Sequence[str] = (), ratings: bool = False) -> Task:
    """A task as one exam has it. `Task.shape` gives these arguments back."""
    return (classify(tuple(classes), ratings=ratings) if classes else TASKS[name]).showing(shown)
