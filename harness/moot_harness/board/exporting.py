"""`harness export`: all that the benchmark keeps of one row, for its operator."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from moot_harness.bench.folder import Bench
from moot_harness.bench.splits import Split
from moot_harness.grading.grader import EXAM
from moot_harness.grading.transcripts import transcripts
from moot_harness.records.artifacts import ArtifactStore, copy_files
from moot_harness.records.calls import reading_calls
from moot_harness.records.durable import private_copy
from moot_harness.records.ledger import Ledger
from moot_leaderboard.board import Board
from moot_leaderboard.log import read_board
from moot_schemas.api import Transcript
from moot_schemas.board import Row
from moot_schemas.errors import Refused
from moot_schemas.tasks.pairwise import ORDERS


def export(bench: Bench, name: str, out: Path) -> list[str]:
    """Returns what it wrote. The folder holds hidden items and labels, so only its owner can open it."""
    board = read_board(bench.root)
    if not board.is_published((row := board.row(name)).id) or not row.runs:
        raise Refused(f"{name} is {row.status}, and has nothing to export.")
    with private_copy(out) as draft:
        _write(bench, board, row, draft)
    return sorted(str(path.relative_to(out)) for path in (out / "row.json", *out.glob("run-*/*")))


def _write(bench: Bench, board: Board, row: Row, folder: Path) -> None:
    (folder / ".gitignore").write_text("*\n")
    (folder / "row.json").write_bytes(msgspec.json.format(msgspec.json.encode(row)) + b"\n")
    exam, store = board.exams[row.exam_sat], ArtifactStore(bench.private)
    split = Split.of(bench, exam, "hidden")
    with closing(Ledger(bench.private)) as ledger, reading_calls(bench.private) as record:
        for run, played in zip(row.runs, board.first_of(row).runs, strict=True):
            (folder / run.id).mkdir()
            if (workspace := bench.run_folder(played.id) / "workspace").is_dir():
                copy_files(workspace, folder / run.id / "workspace")
            if run.candidate:
                copy_files(store.checked(run.candidate.digest), folder / run.id / "candidate")
            if run.is_graded:
                heard = transcripts(exam.shaped(), split, f"{run.id}/{EXAM}", ledger, record)
                with (
                    (folder / run.id / "verdicts.jsonl").open("wb") as verdicts,
                    (folder / run.id / "transcripts.jsonl").open("wb") as whole,
                ):
                    for transcript, group in zip(heard, split.groups, strict=True):
                        whole.write(_lines([transcript]))
                        verdicts.write(_lines(_verdicts(transcript, run.id, group)))


def _lines(records: Iterable[Any]) -> bytes:
    return msgspec.json.Encoder().encode_lines(records)


def _verdicts(transcript: Transcript, run: str, group: int) -> Iterator[dict[str, Any]]:
    """As `harness study protocols --verdicts` reads them."""
    for order, case in zip(ORDERS, transcript["cases"], strict=False):
        line = {"id": transcript["id"], "candidate": run, "group": group, "label": transcript["label"]}
        line |= {"order": order} if transcript["cases"][1:] else {}
        yield line | {"verdict": case["verdict"], "fault": case["fault"]}
