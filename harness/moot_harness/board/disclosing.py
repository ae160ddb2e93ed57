"""What the operator may choose to make public: a row's transcripts on the public split, and at last the exam."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import closing

import msgspec

from moot_harness.bench.folder import SIDES, Bench
from moot_harness.bench.splits import Split
from moot_harness.board.amending import rescore
from moot_harness.board.carrying import GONE, Carrier
from moot_harness.grading.grader import EXAM
from moot_harness.grading.transcripts import transcripts
from moot_harness.progress import Progress, quietly
from moot_harness.records.calls import Completion, Request, reading_calls
from moot_harness.records.ledger import Ledger
from moot_harness.records.public_log import PublicLog
from moot_leaderboard.board import Board
from moot_leaderboard.envelopes import MAX_FILE
from moot_leaderboard.log import exam_name, transcripts_name
from moot_schemas.api import Hearing
from moot_schemas.board import Row
from moot_schemas.entries import Retirement
from moot_schemas.errors import HarnessFault, Refused
from moot_schemas.places import typed
from moot_schemas.tasks import Verdicts

SHOWN_ITEMS = 20


def disclose(bench: Bench, name: str, items: int = SHOWN_ITEMS) -> int:
    """Publish the first run's transcripts on the first public items, so that nobody picks them. Returns how many."""
    log = PublicLog(bench)
    with log.locked() as board, closing(Ledger(bench.private)) as ledger, reading_calls(bench.private) as record:
        row, file = board.row(name), transcripts_name(name)
        sittings = [f"{run.id}/{run.candidate.id}" for run in row.runs if run.candidate]
        if file in board.files:
            raise Refused(f"The transcripts of {name} are published already.")
        if not (sittings and any(ledger.outcomes(sittings[0]))):
            raise Refused(f"{name} has no candidate that was scored on the public split.")
        task, sat, today = board.exam.shaped(), board.exams[row.exam_sat], Carrier(bench, ledger, board.exam)
        places, _ = today.places(sat, "public")
        numbers = [*itertools.islice((number for number, place in enumerate(places) if place != GONE), items)]
        found = [*transcripts(task, Split.of(bench, sat, "public"), sittings[0], ledger, record, numbers)]
        for number, transcript in zip(numbers, found, strict=True):
            transcript["label"] = today.split("public").labels[places[number]]
            for place, case in enumerate(transcript["cases"], number * len(task.views)):
                _withhold(case, record.calls(sittings[0], place))
        if len(content := msgspec.json.Encoder().encode_lines(found)) > MAX_FILE:
            raise Refused(f"That is past the limit of {MAX_FILE // 2**20} MiB. Choose fewer --items.")
        log.attachment(file).write_bytes(content)
        log.append([file], disclosure=name)
        return len(found)


def _withhold(case: Hearing, calls: list[tuple[Request, Completion]]) -> None:
    """A provider's complaint, or its whole reply, may name the operator's account, and a candidate may repeat it."""
    case["notes"] = {}
    if any(request.native or completion.fault for request, completion in calls):
        case["calls"], case["detail"] = [], ""
    for call in case["calls"]:
        call["sent"] = {}


def retire(bench: Bench, progress: Progress = quietly) -> Board:
    """Publish every version of the exam, its salt, and each run's verdicts. It cannot be undone."""
    log = PublicLog(bench)
    with closing(Ledger(bench.private)) as ledger:
        rescore(bench, log, ledger, progress)  # should an amendment have been interrupted
    with log.locked() as board, closing(Ledger(bench.private)) as ledger:
        board.refuse_if_retired()
        board.refuse_if_pending()
        files = []
        for exam in board.exams.values():
            carrier = Carrier(bench, ledger, exam)
            for side in SIDES:
                carrier.split(side)  # which checks it against the commitment
                files.append(exam_name(exam.version, side))
                shutil.copyfile(bench.split_file(exam.version, side), log.attachment(files[-1]))
            for done, name in enumerate(board.scored[exam.digest], 1):
                for run, verdicts in stored_verdicts(carrier, board, board.rows[name]):
                    files.append(exam_name(exam.version, run))
                    log.attachment(files[-1]).write_bytes(msgspec.json.Encoder().encode_lines(verdicts))
                progress(f"Gathering verdicts on version {exam.version}", done, len(board.scored[exam.digest]))
        salts = {digest: bench.salt(exam.version).hex() for digest, exam in board.exams.items()}
        try:
            log.append(files, retirement=Retirement(salts))
        except (KeyboardInterrupt, OSError) as error:
            if board.retired:
                error.add_note(f"The exam is retired. To publish the rest: harness resume {typed(bench.root)}")
            raise
        return board


def stored_verdicts(carrier: Carrier, board: Board, row: Row) -> Iterator[tuple[str, Iterator[Verdicts]]]:
    """Of each run that had a candidate, on the carrier's version of the hidden exam."""
    for run in (run for run in row.runs if run.is_graded):
        if not (tally := carrier.tally(board.exams[row.exam_sat], "hidden", f"{run.id}/{EXAM}")):
            raise HarnessFault(f"The ledger has no verdicts of {run.id} on that version of the exam.")
        yield run.id, tally.verdicts()
