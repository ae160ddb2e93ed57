"""`harness backup`: a copy of a benchmark as it stood at one moment, made while it is in use."""

import os
import shutil
from contextlib import closing
from pathlib import Path

from moot_harness.bench.folder import Bench
from moot_harness.progress import Progress, quietly
from moot_harness.records.calls import reading_calls
from moot_harness.records.durable import private_copy
from moot_harness.records.ledger import Ledger
from moot_harness.records.public_log import PublicLog
from moot_schemas.errors import Refused

# What a record names is stored before the record, so these can be copied afterwards, with no lock held.
_LATER = ("artifacts", "exams", "rows", "runs")


def backup(bench: Bench, out: Path, progress: Progress = quietly) -> int:
    """The copy is a benchmark, so restoring is using it. Returns the number of the log's last entry."""
    if out.resolve().is_relative_to(bench.root):
        raise Refused(f"{out} is inside the benchmark. Choose a folder elsewhere.")
    with private_copy(out) as draft:
        copy, files = Bench(draft), 0

        def keep(source: str | Path, target: str | Path) -> None:
            nonlocal files
            if os.path.isfile(source):  # not a socket, or a file that a running entrant has just deleted
                shutil.copy2(source, target, follow_symlinks=False)
                progress("Copying files", files := files + 1, None)

        copy.private.mkdir(mode=0o700, parents=True)
        with PublicLog(bench).locked() as board, closing(Ledger(bench.private)) as ledger:
            for name in ("secret", ".gitignore", "oracle.json", "heartbeat"):
                keep(bench.private / name, copy.private / name)
            ledger.copy_into(copy.private)
            for folder in (bench.board, bench.public):
                shutil.copytree(
                    folder, copy.root / folder.name, copy_function=keep, ignore=shutil.ignore_patterns(".draft", ".git")
                )
            entries = len(board.entries)
        with reading_calls(bench.private) as record:
            record.copy_into(copy.private)
        keep(bench.settings, copy.settings)
        for name in (name for name in _LATER if (bench.private / name).exists()):
            shutil.copytree(bench.private / name, copy.private / name, symlinks=True, copy_function=keep)
    return entries
