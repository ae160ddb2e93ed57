"""Tries a candidate's real model calls on a few public items, before a row commits an attempt to it."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from moot_harness.grading.cases import sample_cases
from moot_harness.grading.grader import Grader, Sitting
from moot_harness.records.calls import Completion
from moot_harness.records.events import Artifact
from moot_schemas.errors import Refused
from moot_schemas.text import counted, one_line
from moot_schemas.wire import Fault

SAMPLE_SIZE = 12
MAX_CHARGED_SECONDS = 3  # For a candidate that computes or hangs. Waiting for a model is not charged.
_REJECTIONS = (Fault.REJECTED, Fault.TOO_LONG, Fault.PROVIDER_ERROR)
# The seed of a row's first run, whose public scoring therefore finds these calls in the cache.
_SEED = 1


async def require_accepted_calls(grader: Grader, artifact: Artifact, evaluation_id: str) -> None:
    """Refuse `artifact` if the provider rejects every call that it makes on a sample of the public split."""
    if not grader.settings.bound or not grader.task.fields or grader.settings.has_person:
        return
    limits = grader.settings.candidate
    limits = msgspec.structs.replace(limits, total_time=min(limits.total_time, MAX_CHARGED_SECONDS))
    grader = replace(grader, settings=msgspec.structs.replace(grader.settings, candidate=limits))
    sitting = Sitting(grader.account(evaluation_id, _SEED), "items", artifact)
    all_cases = set(range(len(grader.public) * len(grader.task.views)))
    sample = sample_cases(grader.task, grader.public, SAMPLE_SIZE)
    completions: list[Completion] = []
    # The first case settles it for most candidates. The others keep one bad item from being taken for all.
    for cases in (sample[:1], sample[1:]):
        await grader.execute_cases(sitting, grader.public, all_cases - set(cases), lambda outcomes: None)
        completions += _find_last_completions(grader, sitting, cases)
        if any(completion.fault not in _REJECTIONS for completion in completions):
            return
    if completions:
        raise Refused(
            f"No row was opened for {artifact.name}: the provider rejected its calls on a sample of "
            f"{counted(len(sample), 'public case')}. {one_line(completions[0].text)}"
        )


def _find_last_completions(grader: Grader, sitting: Sitting, cases: Sequence[int]) -> list[Completion]:
    """Return the last call's completion for each of `cases` that called a model."""
    calls_by_case = (grader.gateway.record.calls(sitting.name, case) for case in cases)
    return [completion for calls in calls_by_case for _, completion in calls[-1:]]
