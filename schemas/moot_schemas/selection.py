"""Which candidate is graded. No score is among the arguments, so no score can select."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Step(StrEnum):
    SUBMITTED = "submitted"
    PROMOTED = "promoted"
    FINALIZED = "finalized"
    DECLINED = "declined"  # the requests so far to finalize this candidate were refused
    FINAL_MODEL = "final_model"
    VALID = "valid"
    INVALID = "invalid"


class SelectedBy(StrEnum):
    FINALIZED = "finalized"
    PROMOTED = "promoted"
    FINAL_MODEL = "final_model"


@dataclass(frozen=True)
class SelectionEvent:
    step: Step
    candidate: str
    at: str


@dataclass(frozen=True)
class Selection:
    candidate: str
    by: SelectedBy


def claims(events: Iterable[SelectionEvent]) -> list[Selection]:
    """Every choice not known to be invalid, strongest first. Events come in order of receipt."""
    named: dict[Step, list[str]] = {step: [] for step in Step}
    for event in events:
        named[event.step].append(event.candidate)
        if event.step is Step.DECLINED:
            named[Step.FINALIZED] = [each for each in named[Step.FINALIZED] if each != event.candidate]
    ranked = [
        *(Selection(each, SelectedBy.FINALIZED) for each in named[Step.FINALIZED]),
        *(Selection(each, SelectedBy.PROMOTED) for each in reversed(named[Step.PROMOTED])),
        *(Selection(each, SelectedBy.FINAL_MODEL) for each in named[Step.FINAL_MODEL]),
    ]
    invalid = set(named[Step.INVALID])
    return [claim for claim in ranked if claim.candidate not in invalid]


def select(events: list[SelectionEvent]) -> Selection | None:
    """The first finalized valid candidate, else the latest promoted one, else `final_model`, else nothing."""
    valid = {event.candidate for event in events if event.step is Step.VALID}
    return next((claim for claim in claims(events) if claim.candidate in valid), None)
