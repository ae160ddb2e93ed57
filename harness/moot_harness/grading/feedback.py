"""What an entrant learns from the public split. Nothing here ever sees the hidden one."""

import re
from array import array
from dataclasses import asdict

from moot_harness.bench.splits import Items, Split
from moot_harness.grading.counting import Tally
from moot_leaderboard.resampling import interval
from moot_schemas.api import FaultExample, Feedback, Miss
from moot_schemas.board import Usage
from moot_schemas.tasks import Task
from moot_schemas.text import one_line

MAX_MISSES = 5_000
MAX_EXAMPLES = 5


def feedback(task: Task, split: Split, items: Items, tally: Tally, log: str, usage: dict[str, Usage]) -> Feedback:
    views = len(task.views)
    judged = enumerate(tally.verdicts() if task.fields else ())  # a passage is neither hit nor missed
    missed = array("i", (number for number, verdicts in judged if verdicts.count(split.labels[number]) < views))

    def miss(number: int) -> Miss:
        item = items[number]
        verdicts = [each.verdict or str(each.fault) for each in tally.readings[number * views : (number + 1) * views]]
        asked = "…" + item["prefix"][-36:] if task.is_text else item["question"][:200]
        return Miss(id=item["id"], question=one_line(asked, 100), label=item["label"], verdicts=verdicts)

    # Faults are alike if they are of one kind and were raised at one place.
    examples: dict[tuple[str, ...], FaultExample] = {}
    for case, each in ((case, each) for case, each in enumerate(tally.readings) if each.detail):
        likeness = (str(each.fault), *re.findall(r'File ".*", line \d+', each.detail)[-1:])
        if likeness not in examples:
            examples[likeness] = FaultExample(kind=likeness[0], id=items[case // views]["id"], detail=each.detail)

    return Feedback(
        metric=task.metric,
        score=tally.score,
        ci=interval(task, tally.score, tally.sample, len(split), max(split.groups) + 1),
        metrics=tally.metrics,
        confusion=tally.confusion,
        items=len(split),
        faults=tally.faults,
        fault_examples=list(examples.values())[:MAX_EXAMPLES],
        usage={role: asdict(used) for role, used in usage.items()},
        missed_count=len(missed),
        missed=[miss(number) for number in missed[:MAX_MISSES]],
        log=log,
    )
