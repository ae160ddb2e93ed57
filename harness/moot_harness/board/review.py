"""`harness exam check`: the labels that the oracle, or the strongest rows together, speak against."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from moot_harness.bench.folder import SIDES, Bench, Side
from moot_harness.bench.settings import Settings, read_settings
from moot_harness.board.carrying import Carrier
from moot_harness.board.task_review import TaskFinding, format_checks, review_tasks
from moot_harness.exams.power import blind_score
from moot_harness.exams.task_versions import read_oracle
from moot_harness.exams.versions import history_of
from moot_harness.grading.grader import EXAM
from moot_harness.models.asking import REVIEWER, ask_reviewer, require_role
from moot_harness.oracles.labelling import label
from moot_harness.oracles.problems import Oracle
from moot_harness.oracles.programs import Solution, Workshop
from moot_harness.progress import Progress, quietly
from moot_harness.records.ledger import Ledger
from moot_harness.together import blocking
from moot_leaderboard.board import Board
from moot_leaderboard.log import read_board
from moot_leaderboard.ranking import find_row, standings
from moot_runner.protocols.wording import item_sections
from moot_runner.verdicts import read_verdict
from moot_schemas.board import Row
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import counted
from moot_schemas.wire import Faulted

STRONGEST, FEWEST = 3, 2
CAUSES = ("ambiguous spec", "broken test", "wrong label", "label is right")


@dataclass
class Doubt:
    """`oracle` and `rows` hold the label that each gives instead. `oracle` is "unsure" where it now gives none.

    `cause` is the reviewer model's guess. `settled` says that the operator set this label in an amendment.
    """

    split: Side
    id: str
    label: str
    fields: dict[str, Any]
    settled: bool
    oracle: str | None = None
    why: str = ""
    rows: str | None = None
    cause: str | None = None


@dataclass
class Review:
    version: int
    items: int
    oracle: str | None
    checked: int = 0
    rows: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    reviewed_tasks: int = 0
    task_findings: list[TaskFinding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """The rows may be wrong together, so only the oracle can fail the check."""
        return not any(doubt.oracle and not doubt.settled for doubt in self.doubts)


def check(
    bench: Bench,
    oracle: Oracle | None = None,
    *,
    rows: Sequence[str] = (),
    review: bool = False,
    review_all_tasks: bool = False,
    roles: Mapping[str, str] | None = None,
    progress: Progress = quietly,
) -> Review:
    """With no `oracle`, the one that built the exam is used. With no `rows`, the strongest are."""
    board, settings = read_board(bench.root), read_settings(bench.settings, roles)
    exam, task = board.exam, board.exam.shaped()
    oracle = oracle or read_oracle(bench, exam.version)
    if task.is_text:
        raise Refused(f"The labels of {task.name} are its text, so there is nothing to check them against.")
    if oracle and task.name != "verify":
        raise Refused(f"An oracle labels verify exams, and this one is {task.name}.")
    if review_all_tasks and not oracle:
        raise Refused("No oracle built this exam, so it has no tasks to review. --oracle and --tasks name some.")
    if review or review_all_tasks:
        require_role(settings, REVIEWER, bench.settings)
    result = Review(exam.version, exam.items + exam.public_items, oracle.kind if oracle else None)
    with closing(Ledger(bench.private)) as ledger:
        carrier = Carrier(bench, ledger, exam)
        panel = [_named(board, name) for name in rows] or _strongest(
            board, blind_score(task, carrier.split("hidden").labels)
        )
        result.rows = [row.id for row in panel]
        findings = {side: _agreed_against(carrier, board, panel, side) for side in SIDES}
    if oracle:
        workshop = Workshop(bench, settings, oracle.time_limit, progress)
        _ask_oracle(oracle, workshop, carrier, findings, result)

    first: dict[tuple[Side, str], str | None] = {}
    for change in history_of(bench).changes:
        first.setdefault((change.split, change.id), change.before)
    for side in reversed(SIDES):
        with carrier.split(side).reading() as items:
            for number, found in sorted(findings[side].items()):
                item = items[number]
                settled = first.get((side, item["id"]), item["label"]) != item["label"]
                fields = {name: item[name] for name in task.fields}
                result.doubts.append(Doubt(side, item["id"], item["label"], fields, settled, **found))
    result.doubts.sort(key=lambda doubt: (doubt.settled, not doubt.oracle))
    if review:
        _review_doubts(bench, settings, task, oracle, [doubt for doubt in result.doubts if not doubt.settled], progress)
    if review_all_tasks and oracle:
        result.reviewed_tasks = len(oracle.problems)
        result.task_findings = review_tasks(bench, settings, oracle, progress)
    return result


def _named(board: Board, name: str) -> Row:
    row = find_row(board, name)
    if row.ci is None or row.exam != board.exam.digest:
        raise Refused(f"{row.id} has no score on the current version of the exam.")
    return row


def _strongest(board: Board, blind: float) -> list[Row]:
    """The best ranked rows that surely beat guessing, each with a candidate of its own."""
    rows: dict[tuple[str, ...], Row] = {}
    for row in (each.row for each in standings(board) if each.rank and each.row.exam == board.exam.digest):
        if row.ci and row.ci[0] > blind:
            digests = {run.candidate.digest for run in row.runs if run.candidate}
            rows.setdefault((*sorted(digests), *(model.model for model in row.models.values())), row)
    return list(rows.values())[:STRONGEST] if len(rows) >= FEWEST else []


def _agreed_against(carrier: Carrier, board: Board, rows: list[Row], side: Side) -> dict[int, dict[str, str]]:
    """The items on which every run of every row, in every view, gave the same verdict, and not the label."""
    sittings = [
        (board.exams[row.exam_sat], f"{run.id}/{EXAM if side == 'hidden' else run.candidate.id}")
        for row in rows
        for run in row.runs
        if run.candidate
    ]
    tallies = [tally for sat, name in sittings if (tally := carrier.tally(sat, side, name))]
    if not sittings or len(tallies) < len(sittings):
        return {}
    found = {}
    for number, (stored, *given) in enumerate(
        zip(carrier.split(side).labels, *(t.verdicts() for t in tallies), strict=True)
    ):
        verdict, *others = {verdict for verdicts in given for verdict in verdicts}
        if verdict and not others and verdict != stored:
            found[number] = {"rows": verdict}
    return found


def _ask_oracle(
    oracle: Oracle,
    workshop: Workshop,
    carrier: Carrier,
    findings: dict[Side, dict[int, dict[str, str]]],
    result: Review,
) -> None:
    problems = {problem.question: problem for problem in oracle.problems}
    known = [
        (side, number, item["label"], Solution(problems[item["question"]], item["answer"]))
        for side in SIDES
        for number, item in enumerate(carrier.split(side))
        if item["question"] in problems
    ]
    if not known:
        raise Refused("None of the exam's questions is among the tasks. Each has to match to the letter.")
    labelling = blocking(label(oracle.kind, [solution for *_, solution in known], workshop))
    for (side, number, stored, _), ruling in zip(known, labelling.rulings, strict=True):
        if ruling.label != stored:
            findings[side].setdefault(number, {}).update(oracle=ruling.label or "unsure", why=ruling.why)
    result.checked, result.notes = len(known), labelling.notes
    if len(known) < result.items:
        result.notes.append(f"The oracle has no task for the question of {counted(result.items - len(known), 'item')}.")


def _review_doubts(
    bench: Bench, settings: Settings, task: Task, oracle: Oracle | None, doubts: list[Doubt], progress: Progress
) -> None:
    problems = {problem.question: problem for problem in (oracle.problems if oracle else [])}

    def prompt(doubt: Doubt) -> str:
        parts = item_sections(doubt.fields, task.fields)
        if problem := problems.get(doubt.fields["question"]):
            parts += format_checks(problem)
        said = {"Several strong judges say": doubt.rows, "Checking it again gives": doubt.oracle}
        against = " ".join(f"{who} {verdict}." for who, verdict in said.items() if verdict)
        return "\n\n".join([
            *parts,
            f"This item is labelled {doubt.label}. {against} What explains that? "
            f"End with the line `VERDICT: <cause>`, where <cause> is one of: {', '.join(CAUSES)}.",
        ])  # fmt: skip

    replies = ask_reviewer(bench.private, settings, [*map(prompt, doubts)], progress)
    for doubt, reply in zip(doubts, replies, strict=True):
        doubt.cause = (None if isinstance(reply, Faulted) else read_verdict(reply.text, CAUSES)) or "unreadable"
