"""How few bits does this passage take? The label is the passage, with a character for each byte.

A candidate is shown it a byte at a time. Its verdict is the number of bits, which the harness adds up itself.
"""

from moot_schemas.tasks.task import Task, Verdicts, View

MAX_PASSAGE = 2**16
MOST_BITS = 32  # for a byte: a probability has a floor, and a fault costs the same


def count(label: str, verdicts: Verdicts) -> tuple[float, ...]:
    return len(label), MOST_BITS * len(label) if verdicts[0] is None else float(verdicts[0])


COMPRESSION = Task(
    name="compression",
    fields=(),
    labels=(),
    views=(View({}, {}),),
    counts=("bytes", "bits"),
    count=count,
    metric="bits_per_byte",
    highest=MOST_BITS,
    lower_is_better=True,
)
