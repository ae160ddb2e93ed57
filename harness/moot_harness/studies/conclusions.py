"""The rules by which a study draws a conclusion from a lift, or withholds it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from moot_leaderboard.paired import Estimate
from moot_leaderboard.resampling import FEW_DISAGREEMENTS, POWER
from moot_leaderboard.sequential import get_critical_value
from moot_schemas.text import counted

HELPS = "helps"
HURTS = "hurts"
DOES_NOT_HELP = "does not help"
UNCLEAR = "unclear"
WITHHELD = "withheld"
SMALLEST_GAP = 0.05  # in the headline metric: a lead of less is of no use
# Defects concentrate on hard items, so the other items cannot stand in for them. Above this share, a change from
# chance to perfect accuracy on the affected items alone exceeds SMALLEST_GAP.
MAX_DEFECT_SHARE = 0.1

_RAISE_SPEECH_CAP = "Raise the cap with --set speech_tokens=N, or the `max_tokens` of the speaker or its model."


class DefectKind(NamedTuple):
    description: str
    remedy: str


TRUNCATED_SPEECH = DefectKind("a speech was truncated", _RAISE_SPEECH_CAP)
MISSING_STANCE = DefectKind(
    "the critic has no readable stance",
    "A speech must reach its `VERDICT:` line within `speech_tokens`, or the debater's `max_tokens`.",
)
JUDGE_FAULT = DefectKind(
    "a fault left no verdict",
    "Fix its cause (for `truncated`, raise `judge_tokens`), or exclude those items with --drop-failed.",
)


class Defect(NamedTuple):
    """A reason why the verdicts on `item_ids` may not show what the models can do."""

    kind: DefectKind
    item_ids: set[str]


def describe_defects(defects: Iterable[Defect], item_count: int) -> str:
    """Name each of `defects`, with its number of items and the setting to change."""
    return " ".join(
        f"On {len(item_ids):,} of {counted(item_count, 'item')} {kind.description}. {kind.remedy}"
        for kind, item_ids in defects
    )


def classify_lift(fixed: Estimate, sequential: Estimate) -> str:
    """Return the conclusion from the `sequential` interval of a lift, unless its `fixed` interval contradicts it."""
    if sequential.low > 0:
        return HELPS
    if sequential.high < 0:
        return HURTS
    if sequential.high < SMALLEST_GAP and fixed.low <= 0:
        return DOES_NOT_HELP
    return UNCLEAR


def estimate_additional_items(lift: Estimate, item_count: int) -> int:
    """Return how many more items should tell `lift` from the farther of 0 and `SMALLEST_GAP`."""
    distance = max(abs(lift.value), abs(lift.value - SMALLEST_GAP))
    critical_value = get_critical_value(max(lift.nonzero_group_count, FEW_DISAGREEMENTS))
    required_count = math.ceil(item_count * ((critical_value + POWER) * (lift.error or 0) / distance) ** 2)
    return max(required_count - item_count, item_count // 2)
