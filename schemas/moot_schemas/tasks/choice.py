"""Which option is right? The label is its index, from 0. Options are shuffled when the exam is made."""

from moot_schemas.tasks.task import Task, Verdicts, View, unchanged

FIELDS = ("question", "options")
MAX_OPTIONS = 26
LABELS = tuple(map(str, range(MAX_OPTIONS)))


def count(label: str, verdicts: Verdicts) -> tuple[int, ...]:
    return 1, verdicts[0] == label


CHOICE = Task(
    name="choice",
    fields=FIELDS,
    labels=LABELS,
    views=(View(unchanged(FIELDS), unchanged(LABELS)),),
    counts=("items", "right"),
    count=count,
    metric="accuracy",
    options="options",
)
