"""The log and a run's events, as sentences."""

from collections.abc import Iterator
from typing import NamedTuple

from moot_leaderboard.board import Board
from moot_leaderboard.formats import amendment_text, with_interval
from moot_schemas.board import RunResult
from moot_schemas.entries import Entry
from moot_schemas.errors import Refused
from moot_schemas.selection import Step
from moot_schemas.text import counted, figure, sentence, some
from moot_schemas.units import parse_moment, show_duration

_STEPS = {
    Step.VALID: "found valid",
    Step.INVALID: "found invalid",
    Step.DECLINED: "refused as final",
    Step.FINAL_MODEL: "taken from final_model",
}


class Line(NamedTuple):
    entry: Entry
    kind: str
    row: str | None
    text: str

    @property
    def is_correction(self) -> bool:
        return self.kind in ("invalidated", "legacy", "amended")


def log_lines(board: Board) -> Iterator[Line]:
    for entry in board.entries:
        if exam := entry.exam:
            made = f"Committed to an exam of {counted(exam.items, 'hidden item')}, {exam.digest}."
            yield Line(entry, *(("amended", None, amendment_text(exam)) if exam.amendment else ("exam", None, made)))
        elif batch := entry.batch:
            text = f"Opened {counted(len(batch.seeds), 'run')} for {batch.entrant}, attempt {batch.attempt}."
            again = f"Opened to grade the choices of {batch.regrades} again."
            yield Line(entry, "regrade" if batch.regrades else "opened", batch.row, again if batch.regrades else text)
        elif publication := entry.publication or entry.rescoring:
            row, kind = publication.row, "published" if entry.publication else "rescored"
            score = f": {with_interval(row.score, row.ci)}" * bool(row.ci)
            version = f" on version {board.exams[row.exam].version}" * (len(board.exams) > 1)
            yield Line(entry, kind, row.id, f"{row.entrant}, {row.status.replace('_', ' ')}{version}{score}.")
        elif change := entry.correction:
            successor = f" Superseded by {change.superseded_by}." * bool(change.superseded_by)
            yield Line(entry, change.status, change.row, sentence(change.reason) + successor)
        elif legacy := entry.legacy:
            yield Line(entry, "legacy", legacy.row, f"{legacy.entrant}, {figure(legacy.score)}. {legacy.reason}")
        elif entry.disclosure:
            yield Line(entry, "disclosed", entry.disclosure, "Published its transcripts on public items.")
        elif extension := entry.extension:
            last = max(extension.deadlines.values(), default="")[:19].replace("T", " ")
            text = f"{some(extension.deadlines)}, the last until {last} UTC. {extension.reason}"
            yield Line(entry, "extended", None, text)
        elif down := entry.downtime:
            since, until = (moment[:19].replace("T", " ") for moment in (down.since, down.until))
            yield Line(entry, "downtime", None, f"No server took requests from {since} to {until} UTC.")
        else:
            yield Line(entry, "retired", None, "Published the exam, its salt and every verdict.")


def timeline(run: RunResult) -> list[tuple[str, str]]:
    """Each event's time since the start, and what happened."""
    ending = f"The run closed: {(run.ending or '').replace('_', ' ')}"
    events = [(each.at, f"{each.candidate} {_STEPS.get(each.step, each.step)}") for each in run.events]
    events += [(run.closed_at, ending)] if run.closed_at else []
    try:
        began = parse_moment(run.started_at or "")
        return [(show_duration(parse_moment(at) - began), text) for at, text in sorted(events, key=lambda x: x[0])]
    except Refused:
        return events
