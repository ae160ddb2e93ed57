"""Which of the operator's classes, or which rating, fits this answer?"""

from moot_schemas.tasks.task import Task, Verdicts, View, unchanged

FIELDS = ("question", "answer")
MAX_CLASSES = 20
ONE_TO_FIVE = ("1", "2", "3", "4", "5")


def classify(classes: tuple[str, ...], *, ratings: bool) -> Task:
    """Ratings are in order, so a near miss counts for less."""

    def count(label: str, verdicts: Verdicts) -> tuple[int, ...]:
        [verdict] = verdicts
        distances = task.distances(label)
        distance = max(distances) if verdict is None else distances[classes.index(verdict)]
        return label == verdict, distance, *(label == each for each in classes), *(verdict == each for each in classes)

    task = Task(
        name="classify",
        fields=FIELDS,
        labels=classes,
        views=(View(unchanged(FIELDS), unchanged(classes)),),
        counts=("right", "distance", *(f"{side} {each}" for side in ("labelled", "called") for each in classes)),
        count=count,
        metric="kappa",
        lowest=-1,
        ratings=ratings,
    )
    return task
