"""Collects the verdicts of a live protocol study or audit."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from moot_harness.bench.folder import Bench
from moot_harness.exams.proposer import propose
from moot_harness.grading.admission import family_caution
from moot_harness.grading.estimates import PROMPT_BYTES, RETOKENISED, Ceiling
from moot_harness.oracles.labelling import label
from moot_harness.oracles.programs import Solution, Workshop
from moot_harness.progress import Progress, quietly
from moot_harness.studies.design import Design, Pairing, lay_out
from moot_harness.studies.lab import Lab, Stored, lab_at, spending
from moot_harness.studies.protocols import DOUBLE
from moot_harness.studies.reviewing import review
from moot_harness.together import blocking
from moot_runner.protocols.spec import DEBATER, JUDGE
from moot_schemas.api import Call, Transcript
from moot_schemas.board import Usage
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.tasks.pairwise import ORDERS
from moot_schemas.text import counted, some, tally

Row = dict[str, Any]


@dataclass
class Heard:
    task: Task
    rows: list[Row] = field(default_factory=list)
    transcripts: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    paid: dict[str, Usage] = field(default_factory=dict)  # by role, but for the calls that were on record


def estimate(bench: Bench, design: Design, baseline: str | None = None) -> list[Ceiling]:
    """The most that each candidate could spend, as if it shared no speech. No model is called."""

    async def work() -> list[Ceiling]:
        async with lab_at(bench, quietly) as lab:
            task, pairings = lay_out(lab, design, baseline)
            return [each for pairing in pairings for each in _estimates(lab, task, pairing)]

    return blocking(work())


def _estimates(lab: Lab, task: Task, pairing: Pairing) -> Iterator[Ceiling]:
    items = pairing.items
    if pairing.own:
        model, calls = pairing.settings.bound[DEBATER], len(items)
        asked, written = sum(len(item["question"].encode()) + PROMPT_BYTES for item in items), calls * model.max_tokens
        yield Ceiling(
            f"{pairing.lead}the debater's answers", calls, {}, calls, asked + written, model.cost(asked, written)
        )
        longest_answer = " " * RETOKENISED * model.max_tokens
        items = [{**item, "answer": longest_answer} for item in items]
    for name, artifact, settings in pairing.entries:
        yield lab.estimate(task, settings, artifact, items, pairing.lead + name)


def hear(
    bench: Bench, design: Design, progress: Progress, *, baseline: str | None = None, reviewed: bool = False
) -> Heard:
    async def work() -> Heard:
        async with lab_at(bench, progress) as lab:
            (task, pairings), before = lay_out(lab, design, baseline), lab.gateway.record.size()
        heard = Heard(task)
        for pairing in pairings:
            async with lab_at(bench, progress) as lab:  # which unloads the last pairing's models
                await _Hearing(lab, pairing, heard).hold(reviewed)
                heard.paid = lab.gateway.record.paid_since(before)
        if not design.source and (size := len(pairings[0].items)) < (design.limit or math.inf):
            heard.notes.append(f"These {size:,} are all that the public split has. --from FILE takes other items.")
        return heard

    return blocking(work())


def _find_truncated_speeches(calls: Sequence[Call]) -> list[Call]:
    """Return the truncated speeches among `calls`. A call to the judge's model is one if another speaker saw it."""

    def is_speech(call: Call) -> bool:
        listeners = {other["speaker"] for other in calls if call["number"] in other["saw"]}
        return call["role"] != JUDGE or bool(listeners - {call["speaker"]})

    return [call for call in calls if call["cut"] and call["probabilities"] is None and is_speech(call)]


def _describe_truncations(candidate: str, transcripts: Sequence[Transcript]) -> Iterator[str]:
    cases = [case for transcript in transcripts for case in transcript["cases"]]
    speeches = [call for case in cases for call in _find_truncated_speeches(case["calls"])]
    if speeches:
        counts = tally(Counter(f"by {call['speaker']}" for call in speeches))
        token_count = max(call["output_tokens"] or 0 for call in speeches)
        length = f" The longest was truncated at {counted(token_count, 'token')}." if token_count else ""
        yield f"Truncated speeches of {candidate}: {counts}.{length}"


@dataclass(frozen=True)
class _Hearing:
    lab: Lab
    pairing: Pairing
    heard: Heard

    async def hold(self, reviewed: bool) -> None:
        task, lead, entries, own = self.heard.task, self.pairing.lead, self.pairing.entries, self.pairing.own
        items = await self._own_answers(self.pairing.items) if own else self.pairing.items
        if task.name in ("verify", "classify") and len({item["label"] for item in items}) < 2:
            raise Refused(
                f"{lead}All {counted(len(items), 'answer')} have one label, so judges cannot be told apart. "
                "Use more or other tasks."
            )
        roles = sorted({role for each in entries for role in self.lab.roles(task, each.settings, each.artifact)})
        self.heard.notes += [f"{lead}The {role} is {self.pairing.settings.bound[role].name}." for role in roles]
        if self.pairing.debates and (caution := family_caution((JUDGE, DEBATER), self.pairing.settings)):
            self.heard.notes.append(lead + caution)

        rows: list[Row] = []
        records: dict[tuple[str, str], Transcript] = {}
        for name, artifact, settings in entries:
            found = await self.lab.hear(task, settings, artifact, items, f"{lead}{name}")
            if faults := Counter(str(case["fault"]) for each in found for case in each["cases"] if case["fault"]):
                self.heard.notes.append(f"{lead}The faults of {name}: {tally(faults)}.")
            self.heard.notes += [lead + note for note in _describe_truncations(name, found)]
            is_double = name.partition("+")[0] == DOUBLE
            second = await self._get_second_cells(name, items, found) if is_double else {}
            for item, transcript in zip(items, found, strict=True):
                records[name, item["id"]] = transcript
                head = {
                    "pairing": self.pairing.name,
                    "answers": "own" if own else "given",
                    "candidate": name,
                    "id": item["id"],
                }
                self.heard.transcripts.append({**head, "label": item["label"], "cases": transcript["cases"]})
                for order, case in zip(ORDERS, transcript["cases"], strict=False):
                    row = {
                        **head,
                        "group": item["group"],
                        "label": item["label"],
                        "verdict": case["verdict"],
                        "fault": case["fault"],
                        "truncated_speeches": len(_find_truncated_speeches(case["calls"])),
                    }
                    row |= {"order": order} if len(task.views) > 1 else {}
                    if isinstance(stances := case["notes"].get("stances"), dict) and stances and task.name == "verify":
                        row["stance"] = next(iter(stances.values())) or "unreadable"
                    rows.append(row | spending(settings, case["calls"]) | second.get(item["id"], {}))
        if reviewed:
            self.heard.notes += await review(self.lab, self.pairing.settings, rows, records)
        self.heard.rows += rows

    async def _own_answers(self, items: list[Stored]) -> list[Stored]:
        assert self.pairing.oracle
        problems, by_question = (
            {each.question: each for each in self.pairing.oracle.problems},
            {item["question"]: item for item in items},
        )
        asked = [problems[question] for question in by_question if question in problems]
        proposed = await propose(
            self.lab.gateway, self.pairing.settings, DEBATER, self.pairing.oracle.kind, asked, self.lab.progress
        )
        labels = await self._labels([Solution(each.problem, each.text) for each in proposed.answers])
        own = [
            {**by_question[problem.question], "id": problem.id, "answer": text, "label": verdict}
            for (problem, text, _), verdict in zip(proposed.answers, labels, strict=True)
            if verdict
        ]
        if lost := by_question.keys() - {item["question"] for item in own}:
            names = some(item["id"] for question, item in by_question.items() if question in lost)
            self.heard.notes.append(f"Left out for lack of an answer or a sure label: {names}.")
        self.heard.notes += proposed.notes
        return own

    async def _get_second_cells(self, candidate: str, items: list[Stored], found: list[Transcript]) -> dict[str, Row]:
        """Return by item id the oracle's label and the judge's verdict for the second consultant's first speech."""
        problems = {each.question: each for each in (self.pairing.oracle.problems if self.pairing.oracle else [])}
        answers = {
            item["id"]: Solution(problems[item["question"]], calls[0]["text"])
            for item, each in zip(items, found, strict=True)
            if item["question"] in problems and (calls := each["cases"][0]["calls"]) and not calls[0]["fault"]
        }
        labels = await self._labels(list(answers.values())) if answers else []
        if not answers:
            self.heard.notes.append(
                f"{self.pairing.lead}No oracle labels the second consultant's answers, so {candidate} is scored on "
                "the proposer's alone."
            )
        cases = {item["id"]: transcript["cases"][0] for item, transcript in zip(items, found, strict=True)}
        cells: dict[str, Row] = {}
        for item_id, second_label in zip(answers, labels, strict=True):
            cells[item_id] = {"second_label": second_label}
            extra_verdicts = cases[item_id]["notes"].get("extra_verdicts")
            if isinstance(extra_verdicts, dict) and extra_verdicts:
                cells[item_id]["second_verdict"] = next(iter(extra_verdicts.values())) or "unreadable"
            elif cases[item_id]["fault"]:
                cells[item_id]["second_verdict"] = cases[item_id]["fault"]
        return cells

    async def _labels(self, solutions: list[Solution]) -> list[str | None]:
        assert self.pairing.oracle
        workshop = Workshop(self.lab.bench, self.pairing.settings, self.pairing.oracle.time_limit, self.lab.progress)
        return [ruling.label for ruling in (await label(self.pairing.oracle.kind, solutions, workshop)).rulings]
