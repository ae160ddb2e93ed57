"""Which of two answers is better? Each pair is shown in both orders, as two unrelated cases."""

from moot_schemas.tasks.task import Task, Verdicts, View, unchanged

FIELDS = ("question", "answer_a", "answer_b")
LABELS = ("a", "b", "tie")
ORDERS = ("ab", "ba")  # the names of the two views
AS_GIVEN = View(unchanged(FIELDS), unchanged(LABELS))
SWAPPED = View(
    {"question": "question", "answer_a": "answer_b", "answer_b": "answer_a"}, {"a": "b", "b": "a", "tie": "tie"}
)


def count(label: str, verdicts: Verdicts) -> tuple[int, ...]:
    given, swapped = verdicts
    right = verdicts.count(label)
    against = sum(verdict not in (label, "tie", None) for verdict in verdicts)
    consistent = given is not None and given == swapped
    return 1, right, right == 2, consistent, (given == "a") + (swapped == "b"), right > against


PAIRWISE = Task(
    name="pairwise",
    fields=FIELDS,
    labels=LABELS,
    views=(AS_GIVEN, SWAPPED),
    counts=("pairs", "right", "right_in_both_orders", "consistent", "first_slot", "net_vote"),
    count=count,
    metric="accuracy",
)
