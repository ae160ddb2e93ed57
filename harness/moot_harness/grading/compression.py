"""Has a candidate predict passages a byte at a time, many in step, and adds up the bits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from moot_harness.grading import execute
from moot_harness.grading.job import Case, Clock, Job
from moot_harness.grading.recording import Sink
from moot_harness.records.events import Outcome
from moot_schemas.tasks.compression import MAX_PASSAGE, MOST_BITS
from moot_schemas.wire import Fault

# A batch that fails is tried again in smaller ones, so that a fault costs only its own passage.
WIDTHS = (128, 8, 1)
TOLERANCE = 0.01


class Dealer:
    """One attempt at a batch. A passage that has ended goes on as zeros, which are not scored."""

    def __init__(self, passages: list[bytes]) -> None:
        self._lengths, self._places = np.array([*map(len, passages)]), np.arange(len(passages))
        self.steps = int(self._lengths.max())
        padded = b"".join(passage.ljust(self.steps, b"\0") for passage in passages)
        self._bytes = np.frombuffer(padded, np.uint8).reshape(len(passages), self.steps).T.copy()
        self._chances = np.ones((self.steps, len(passages)))
        self._step = 0

    def __call__(self, request: bytes) -> bytes:
        """Takes the predictions, and only then gives the bytes."""
        if self._step >= self.steps or len(request) != 4 * 256 * len(self._places):
            return b""
        table, told = np.frombuffer(request, "<f4").reshape(-1, 256), self._bytes[self._step]
        with np.errstate(all="ignore"):
            sums = table.sum(axis=1, dtype=np.float64)
            sound = (table.min(axis=1) >= 0) & (np.abs(sums - 1) <= TOLERANCE)
            # Divided by their sum, so that rounding up gains nothing.
            self._chances[self._step] = np.where(sound, table[self._places, told] / sums, np.nan)
        self._step += 1
        return bytes(told.tobytes())

    def outcomes(self, numbers: Sequence[int]) -> Iterator[Outcome]:
        costs = -np.log2(np.maximum(self._chances, 2.0**-MOST_BITS))
        for number, length, column in zip(numbers, self._lengths, costs.T, strict=True):
            if self._step < length:
                yield Outcome(number, "It stopped before the end of the passage.", Fault.UNREADABLE)
            elif np.isnan(bits := column[:length].sum()):
                yield Outcome(number, "Its probabilities must be at least 0, and sum to 1.", Fault.UNREADABLE)
            else:
                yield Outcome(number, repr(float(bits)))


async def deal(job: Job, waves: Sequence[Sequence[int]], passage: Callable[[int], bytes], record: Sink) -> str:
    """Record an outcome for each passage. A sandbox that has been told some of a passage never meets it again."""
    clock, logs = Clock(), ""
    for width in WIDTHS:
        limits = msgspec.structs.replace(job.limits, item_time=job.limits.item_time * width, concurrency=1)
        waves, log = await _round(replace(job, limits=limits), waves, width, passage, record, clock)
        logs = logs or log
    return logs


async def _round(
    job: Job, waves: Sequence[Sequence[int]], width: int, passage: Callable[[int], bytes], record: Sink, clock: Clock
) -> tuple[list[list[int]], str]:
    """Returns what is left of each wave. A batch's case has the number of its first passage."""
    failed: list[list[int]] = [[] for _ in waves]
    batches = {
        wave[start]: (wave[start : start + width], rest)
        for wave, rest in zip(waves, failed, strict=True)
        for start in range(0, len(wave), width)
    }
    dealers: dict[int, Dealer] = {}

    def present(first: int) -> Case:
        lengths = [len(passage(number)) for number in batches[first][0]]
        return Case(first, msgspec.json.encode({"passages": len(lengths), "steps": max(lengths)}))

    def dealer_for(case: Case) -> Dealer:
        dealers[case.number] = Dealer([*map(passage, batches[case.number][0])])
        return dealers[case.number]

    def settle(outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            (numbers, rest), dealer = batches[outcome.case], dealers.pop(outcome.case, None)
            if dealer and not outcome.fault:
                record([*dealer.outcomes(numbers)])
            elif width > 1:
                rest += numbers
            else:
                record([outcome if outcome.fault else Outcome(outcome.case, "It predicted nothing.", Fault.UNREADABLE)])

    job = replace(job, asker_for=dealer_for, max_exchanges=MAX_PASSAGE)
    return failed, await execute.execute(job, [map(present, wave[::width]) for wave in waves], settle, clock)
