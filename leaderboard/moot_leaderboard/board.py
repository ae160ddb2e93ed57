"""The one fold over the public log, which gives every row and status, and says which entries may follow."""

import re
from dataclasses import dataclass, field, replace

from moot_schemas.board import Batch, Exam, Row, RowStatus
from moot_schemas.entries import Correction, Entry, Publication
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from moot_schemas.text import one_line
from moot_schemas.units import parse_moment

# Ids and attached files become paths, so they have one shape.
_ROW, _RUN = re.compile(r"(row|legacy)-[0-9]{4,9}"), re.compile(r"run-[0-9]{4,9}")
_FILE = re.compile(r"files(/[a-z0-9-]{1,40}){1,3}\.jsonl")
_LARGEST = 1e18


@dataclass
class Board:
    """`scored` lists for each exam the rows that were given a score on it, in order, with their paired errors.

    `digests` are those of `entries`, and `files` those of what the entries attach, by path.
    """

    entries: list[Entry] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    exams: dict[str, Exam] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)
    batches: dict[str, Batch] = field(default_factory=dict)
    scored: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    deadlines: dict[str, float] = field(default_factory=dict)  # of the runs that were extended
    retired: Entry | None = None

    @property
    def exam(self) -> Exam:
        """The current version."""
        return next(reversed(self.exams.values()))

    @property
    def head(self) -> str | None:
        """The last entry's digest, which covers all before it."""
        return self.digests[-1] if self.digests else None

    def row(self, name: str) -> Row:
        if name not in self.rows:
            raise Refused(f"The board has no row {one_line(name, 60)!r}. `leaderboard` lists the rows.")
        return self.rows[name]

    def first_of(self, row: Row) -> Row:
        """The row in which the entrant had its time: this one, unless it is a regrade."""
        while earlier := row.id in self.batches and self.batches[row.id].regrades:
            row = self.rows[earlier]
        return row

    def is_published(self, row: str) -> bool:
        return row in self.rows and self.rows[row].status is not RowStatus.PENDING

    def regradable(self, name: str) -> Row:
        self.refuse_if_retired()
        self._refuse_if_superseded(row := self.row(name))
        if not (row.id in self.batches and any(run.history for run in row.runs)):
            raise Refused(f"{row.id} has no stored candidate to grade again.")
        return row

    def refuse_if_retired(self) -> None:
        if self.retired:
            raise Refused(
                f"The exam was retired on {self.retired.at[:10]}. It is public, so no row or version can be added."
            )

    def refuse_if_pending(self) -> None:
        for row in (row for row in self.rows.values() if row.status is RowStatus.PENDING):
            raise Refused(
                f"{row.id} is pending. `harness close` or `resume` finishes it, and `harness invalidate` gives it up."
            )

    def refuse_unfit(self, entry: Entry) -> None:
        if len(entry.contents) != 1 or not (entry.exam or self.exams):
            raise Refused("An entry holds one thing, and the first holds an exam.")
        if not (entry.correction or entry.disclosure):
            self.refuse_if_retired()
        for path in (path for path in entry.files if path in self.files or not _FILE.fullmatch(path)):
            raise Refused(f"{one_line(path, 80)} is published already, or is no path for a board's file.")
        if exam := entry.exam:
            known = exam.task in TASKS and exam.metric == exam.shaped().metric and 0 < exam.items < _LARGEST
            if not known or exam.digest in self.exams or exam.version != len(self.exams) + 1:
                raise Refused("That is not the next version of an exam that this Moot knows.")
        elif batch := entry.batch:
            self._refuse_unless_new(batch.row, batch.exam)
            if not (batch.seeds and all(map(_RUN.fullmatch, batch.seeds))):
                raise Refused(f"{batch.row} names no runs.")
            if batch.regrades and not self.regradable(batch.regrades).is_withdrawn:
                raise Refused(f"{batch.regrades} still stands, so it cannot be graded again.")
        elif publication := entry.publication or entry.rescoring:
            self._refuse_publication(publication, again=bool(entry.rescoring))
        elif entry.correction:
            self._refuse_correction(entry.correction)
        elif entry.legacy:
            self._refuse_unless_new(entry.legacy.row, self.exam.digest)
        elif entry.disclosure:
            self.row(entry.disclosure)
        elif entry.extension:
            pending = {run.id for row in self.rows.values() if row.status is RowStatus.PENDING for run in row.runs}
            if not all(run in pending and parse_moment(end) for run, end in entry.extension.deadlines.items()):
                raise Refused("Only the run of a pending row can be extended.")
        elif entry.retirement:
            self.refuse_if_pending()

    def apply(self, entry: Entry, digest: str) -> None:
        if entry.exam:
            self.exams[entry.exam.digest], self.scored[entry.exam.digest] = entry.exam, {}
        elif batch := entry.batch:
            self.batches[batch.row], self.rows[batch.row] = batch, Row.pending(batch)
            if batch.regrades:
                self.rows[batch.regrades] = replace(self.rows[batch.regrades], superseded_by=batch.row)
        elif publication := entry.publication or entry.rescoring:
            row = self.rows[publication.row.id] = publication.row
            if row.ci:
                self.scored[row.exam][row.id] = publication.paired_errors
        elif change := entry.correction:
            row = self.rows[change.row]
            if row.status is RowStatus.PENDING and row.regrades:  # given up, so its row can be graded again
                self.rows[row.regrades] = replace(self.rows[row.regrades], superseded_by=None)
            successor = change.superseded_by or row.superseded_by
            self.rows[row.id] = replace(row, status=change.status, reason=change.reason, superseded_by=successor)
        elif entry.legacy:
            self.rows[entry.legacy.row] = Row.imported(entry.legacy, self.exam.digest)
        elif entry.extension:
            self.deadlines |= {run: parse_moment(end) for run, end in entry.extension.deadlines.items()}
        elif entry.retirement:
            self.retired = entry
        self.files |= entry.files
        self.entries.append(entry)
        self.digests.append(digest)

    def _refuse_unless_new(self, row: str, exam: str) -> None:
        if row in self.rows or not _ROW.fullmatch(row) or exam not in self.exams:
            raise Refused(f"{one_line(row, 40)} is not a new row of an exam that the log has committed to.")

    def _refuse_if_superseded(self, row: Row) -> None:
        """A successor that was only named can be replaced. One that graded the row again cannot."""
        if (successor := self.rows.get(row.superseded_by or "")) and successor.regrades == row.id:
            advice = " `harness resume` finishes it." * (successor.status is RowStatus.PENDING)
            raise Refused(f"{row.id} has a successor already: {successor.id}.{advice}")

    def _refuse_publication(self, publication: Publication, *, again: bool) -> None:
        row, old = publication.row, self.row(publication.row.id)
        if row.exam not in self.exams or row.is_withdrawn or row.status is RowStatus.PENDING or old.is_withdrawn:
            raise Refused(f"{old.id} cannot be published as {row.status}, or not on that exam.")
        if not again and (self.is_published(row.id) or row.exam != old.exam):
            raise Refused(f"{row.id} is published already, or was opened on another exam.")
        if again and not (self.is_published(row.id) and self.exams[row.exam].version > self.exams[old.exam].version):
            raise Refused(f"{row.id} has no score on an earlier version of the exam.")
        errors, used = publication.paired_errors, row.usage
        scores = (row.score, row.public_score, row.standard_error, *(row.ci or ()), *(run.score for run in row.runs))
        if any(abs(each or 0) > _LARGEST for each in (*scores, used.calls, used.input_tokens, used.output_tokens)):
            raise Refused(f"{row.id} has a figure that no run could give.")
        if (row.score is None) != (row.ci is None) or len(errors) != len(self.scored[row.exam]) * bool(row.ci):
            raise Refused(f"{row.id} lacks its interval, or its paired error to an earlier row.")

    def _refuse_correction(self, change: Correction) -> None:
        row = self.row(change.row)
        if change.status is RowStatus.LEGACY and (row.is_withdrawn or row.score is None):
            raise Refused(f"{row.id} is {row.status}, and only a row that stands with a score can become legacy.")
        if change.status not in (RowStatus.LEGACY, RowStatus.INVALIDATED):
            raise Refused(f"A correction cannot make a row {change.status}.")
        if change.superseded_by not in (None, row.superseded_by):
            self._refuse_if_superseded(row)
            if (successor := self.row(change.superseded_by or "")) is row or successor.is_withdrawn:
                what = "the same row" if successor is row else successor.status
                raise Refused(f"{successor.id} cannot succeed {row.id}: it is {what}.")
        elif row.status is RowStatus.INVALIDATED:
            advice = " --superseded-by can still name its successor." * (not row.superseded_by)
            raise Refused(f"{row.id} is invalidated already.{advice}")
