"""A retired exam: is it the one committed to, and do the published verdicts give the published scores?"""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from moot_leaderboard.board import Board
from moot_leaderboard.log import attached, exam_name, file_digest
from moot_leaderboard.metrics import metrics
from moot_leaderboard.resampling import group_counts
from moot_leaderboard.rules import same
from moot_schemas.board import Exam, Row
from moot_schemas.errors import Refused
from moot_schemas.tasks import Verdicts
from moot_schemas.text import figure


class _Item(msgspec.Struct):
    label: str


class RetiredExam:
    """One version. Making it checks the commitment."""

    def __init__(self, board: Board, folder: Path, exam: Exam) -> None:
        assert board.retired and board.retired.retirement
        self._board, self._folder, self._exam = board, folder, exam
        hidden, public = (attached(board, folder, exam_name(exam.version, side)) for side in ("hidden", "public"))
        try:
            salt = bytes.fromhex(board.retired.retirement.salts.get(exam.digest, ""))
            if (file_digest(hidden, salt), file_digest(public)) != (exam.digest, exam.public_digest):
                raise Refused(f"{hidden.parent} and its salt are not the exam that the log committed to.")
            with hidden.open("rb") as file:
                self._labels = [item.label for item in map(msgspec.json.Decoder(_Item).decode, file)]
        except (ValueError, RecursionError) as error:
            raise Refused(f"{hidden} or its salt cannot be read: {error}.") from None
        if len(self._labels) != exam.items:
            raise Refused(f"{hidden} has {len(self._labels):,} items, where the log said {exam.items:,}.")

    def scores(self, row: Row) -> Iterator[str]:
        task = self._exam.shaped()
        for run in (run for run in row.runs if run.score is not None):
            verdicts: list[Verdicts] = [(None,) * len(task.views)] * len(self._labels)
            try:
                if run.candidate:
                    path = attached(self._board, self._folder, exam_name(self._exam.version, run.id))
                    verdicts = msgspec.json.Decoder(Verdicts).decode_lines(path.read_bytes())
                found = metrics(task, group_counts(task, self._labels, verdicts, [0] * len(verdicts))[0])
            except (Refused, ValueError, LookupError) as error:
                yield f"the verdicts of {run.id} cannot be counted: {str(error).rstrip('.')}"
                continue
            for name, value in {**run.metrics, task.metric: run.score}.items():
                if not same(value, found.get(name)):
                    yield f"{run.id} has the {name} {figure(value)}, but its verdicts give {figure(found.get(name))}"
                    break
            if run.candidate and sum(each.count(None) for each in verdicts) != sum(run.faults.values()):
                yield f"{run.id} has another number of faults than its verdicts"
