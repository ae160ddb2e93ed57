"""Which bytes follow this text? The label is those bytes, as text."""

from moot_schemas.tasks.task import Task, Verdicts, View, unchanged

FIELDS = ("prefix", "length")
MAX_LENGTH = 64


def count(label: str, verdicts: Verdicts) -> tuple[int, ...]:
    return 1, verdicts[0] == label


COMPLETION = Task(
    name="completion",
    fields=FIELDS,
    labels=(),
    views=(View(unchanged(FIELDS), {}),),
    counts=("items", "right"),
    count=count,
    metric="exact_match",
)
