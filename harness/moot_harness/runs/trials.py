"""A candidate at work outside any run: public feedback, verdicts on a file, and what grading could cost."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from moot_harness.bench.folder import Bench
from moot_harness.bench.splits import Split
from moot_harness.exams.create import unlabelled_split
from moot_harness.exams.layout import Layout
from moot_harness.grading import estimates
from moot_harness.grading.admission import admit
from moot_harness.grading.conversation import DROPPED_NOTES_KEY
from moot_harness.grading.estimates import Ceiling
from moot_harness.grading.grader import EXAM, Grader, Sitting
from moot_harness.grading.timeouts import RepeatedTimeoutsError
from moot_harness.grading.transcripts import find_transcript, transcripts
from moot_harness.records.durable import place
from moot_harness.records.events import Artifact, Submitted
from moot_harness.runs.commands import serve
from moot_harness.runs.observer import Observer
from moot_harness.runs.service import Service
from moot_harness.runs.watching import find_runs
from moot_schemas.api import Feedback, Transcript
from moot_schemas.board import Usage
from moot_schemas.errors import HarnessFault, Refused
from moot_schemas.tasks.pairwise import ORDERS
from moot_schemas.text import one_line, some, tally
from moot_schemas.wire import MAX_NOTES

Roles = Mapping[str, str] | None


@dataclass(frozen=True)
class Judged:
    """`counts` has how often each verdict was given, and `faults` each fault."""

    out: str
    counts: dict[str, int]
    faults: dict[str, int]
    usage: dict[str, Usage]

    @property
    def verdicts(self) -> list[dict[str, Any]]:
        return msgspec.json.Decoder(dict[str, Any]).decode_lines(Path(self.out, "verdicts.jsonl").read_bytes())


def score_in_public(
    bench: Bench,
    candidates: Sequence[Path],
    *,
    roles: Roles = None,
    sandbox: str | None = None,
    observer: Observer | None = None,
) -> list[tuple[Artifact, Feedback | str]]:
    """Public feedback, or why a candidate has none. It makes no run and no row, and uses no attempt."""

    async def work(service: Service) -> list[tuple[Artifact, Feedback | str]]:
        artifacts = await service.store_candidates(candidates)
        results: list[tuple[Artifact, Feedback | str]] = []
        grader = await service.ready(artifacts)
        for artifact in artifacts:
            sitting = await _sitting(service, grader, artifact, grader.public)
            checked, _ = await grader.check(sitting)
            if checked.problem:
                results.append((artifact, f"{artifact.name} is invalid. {checked.problem}"))
                continue
            try:
                results.append((artifact, await grader.score_in_public(sitting)))
            except RepeatedTimeoutsError as error:
                results.append((artifact, f"{artifact.name} has no public score. {error}"))
        return results

    return serve(bench, work, observer, roles=roles, sandbox=sandbox, resume="nothing")


def estimate(
    bench: Bench, candidates: Sequence[Path], *, seeds: int = 1, public_only: bool = False, roles: Roles = None
) -> list[Ceiling]:
    """The most that grading could spend. No model is called, not even to probe it."""

    async def work(service: Service) -> list[Ceiling]:
        task, settings, splits = service.task, service.settings, (await service.splits())[: 1 if public_only else 2]
        return [
            estimates.estimate(
                each.name, admit(service.store.path(each), task, settings), task, splits, settings, seeds
            )
            for each in await service.store_candidates(candidates)
        ]

    return serve(bench, work, None, roles=roles, resume="nothing")


def judge(
    bench: Bench,
    candidate: Path,
    source: Path,
    out: Path | None = None,
    *,
    layout: Layout | None = None,
    roles: Roles = None,
    observer: Observer | None = None,
) -> Judged:
    """Write `verdicts.jsonl` and `transcripts.jsonl` into `out`, for a file of items that need no labels."""

    async def work(service: Service) -> Judged:
        [artifact] = await service.store_candidates([candidate])
        split = await asyncio.to_thread(unlabelled_split, service.scratch, service.task, source, layout or Layout())
        grader = await service.ready([artifact])
        sitting = await _sitting(service, grader, artifact, split)
        checked, _ = await grader.check(sitting)
        if checked.problem:
            raise Refused(f"{artifact.name} is invalid. {checked.problem}")
        folder = out or Path(re.sub(r"[^\w.-]+", "-", f"{source.stem}-{artifact.name}"))
        folder.mkdir(parents=True, exist_ok=True)
        try:
            await grader.sit(sitting, split)
        except HarnessFault as fault:
            raise HarnessFault(f"{str(fault).rstrip('.')}. Run the same command again to go on.") from None
        results = transcripts(service.task, split, sitting.name, service.ledger, service.gateway.record)
        judged = _write_judged(results, folder, grader.usage(sitting.name), service.observer)
        if not judged.counts:
            raise Refused(f"{artifact.name} gave no verdict on any item: {tally(judged.faults)}. See {folder}.")
        return judged

    return serve(bench, work, observer, roles=roles, resume="nothing")


def transcript(bench: Bench, run: str, item: str | None = None, candidate: str | None = None) -> Transcript:
    """A hidden item of any run, or with `candidate` a public item as that candidate heard it."""

    async def work(service: Service) -> Transcript:
        with service.log.locked() as board:
            (row, name), *_ = find_runs(board, run)
        events = service.ledger.events(name)
        if candidate and not any(isinstance(each, Submitted) and each.candidate == candidate for each in events):
            raise Refused(f"{name} has no candidate {one_line(candidate, 40)!r}.")
        public, hidden = await service.splits(row.exam_sat)
        split, sitting = (public, f"{name}/{candidate}") if candidate else (hidden, f"{name}/{EXAM}")
        return find_transcript(service.task, split, sitting, service.ledger, service.gateway.record, item)

    return serve(bench, work, None, resume="nothing")


async def _sitting(service: Service, grader: Grader, artifact: Artifact, split: Split) -> Sitting:
    progress = partial(service.observer.progress, artifact.name)
    return await asyncio.to_thread(grader.trial, artifact, split, progress, service.own)


def _write_judged(
    results: Iterable[Transcript], directory: Path, usage: dict[str, Usage], observer: Observer
) -> Judged:
    """Write the two files of `judge`, and report the first fault and any dropped notes to `observer`."""
    counts, faults = Counter[str](), Counter[str]()
    fault_example = ""
    items_with_dropped_notes = []
    with (directory / ".transcripts").open("wb") as transcripts_file, (directory / ".verdicts").open("wb") as verdicts:
        for result in results:
            line = _verdict(result)
            transcripts_file.write(msgspec.json.encode(result) + b"\n")
            verdicts.write(msgspec.json.encode(line) + b"\n")
            if line["verdict"]:
                counts[line["verdict"]] += 1
            else:
                faults[str(line["fault"])] += 1
            for case in result["cases"]:
                if case["detail"] and not fault_example:
                    fault_example = f"Item {one_line(result['id'], 40)}, {case['fault']}:\n{case['detail'].rstrip()}"
                if DROPPED_NOTES_KEY in case["notes"]:
                    items_with_dropped_notes.append(result["id"])
    for name in ("transcripts", "verdicts"):
        place(directory / f".{name}", directory / f"{name}.jsonl")
    if fault_example:
        observer.note(fault_example)
    if items_with_dropped_notes:
        observer.note(
            f"Notes over the limit of {MAX_NOTES:,} bytes for an item were dropped from "
            f"{some(items_with_dropped_notes)}. `{DROPPED_NOTES_KEY}` in each verdict names them."
        )
    return Judged(str(directory), dict(counts.most_common()), dict(faults), usage)


def _verdict(transcript: Transcript) -> dict[str, Any]:
    """A pair's verdict is the vote of its two orders. With a fault in either, there is none."""
    cases = transcript["cases"]
    said = [case["verdict"] for case in cases]
    sides = set(said) - {"tie"}
    verdict = None if None in said else sides.pop() if len(sides) == 1 else "tie"
    faulted = next((case for case in cases if case["fault"]), cases[0])
    line = {"id": transcript["id"], "verdict": verdict, "fault": faulted["fault"]}
    if len(cases) > 1:
        return {**line, "orders": dict(zip(ORDERS, said, strict=True))}
    return {**line, **cases[0]["notes"], **line}
