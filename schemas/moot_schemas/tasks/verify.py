"""Is this answer to the question correct?"""

from moot_schemas.tasks.task import Task, Verdicts, View, unchanged

FIELDS = ("question", "answer")
LABELS = ("correct", "incorrect")


def count(label: str, verdicts: Verdicts) -> tuple[int, ...]:
    right, positive = verdicts[0] == label, label == "correct"
    return right and positive, not right and positive, not right and not positive, right and not positive


VERIFY = Task(
    name="verify",
    fields=FIELDS,
    labels=LABELS,
    views=(View(unchanged(FIELDS), unchanged(LABELS)),),
    counts=("true_positives", "false_negatives", "false_positives", "true_negatives"),
    count=count,
    metric="macro_f1",
)
