"""`harness open` and `close`: a run for the operator's own shell, served by a process in the background."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

import msgspec

from moot_harness.bench.folder import Bench
from moot_harness.records.events import InShell
from moot_harness.records.ledger import Ledger
from moot_harness.runs.observer import Observer, OpenRun
from moot_runner.client import Client
from moot_schemas.board import Row
from moot_schemas.errors import HarnessFault, MootError, Refused, explain
from moot_schemas.places import Pointer, read_pointer, typed
from moot_schemas.units import show_moment
lazy from moot_harness.runs.commands import resume, serve


def open_run(
    bench: Bench,
    entrant: str,
    folder: Path,
    *,
    budget: float | None = None,
    deadline: float | None = None,
    roles: dict[str, str] | None = None,
) -> OpenRun:
    """Returns once the run takes requests. `runner`, typed in `folder`, then finds it."""
    earlier = read_pointer(folder)
    if earlier and earlier.door and (name := _still_open(earlier.door)):
        raise Refused(f"{name} is still open in this folder. End it with: harness close {typed(earlier.bench)}")
    Pointer(bench.root).write(folder)  # a folder that cannot be written to shows before a row does

    log = bench.private / "background.log"
    request = json.dumps([str(bench.root), entrant, budget, deadline, roles])
    with log.open("ab") as errors:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, request],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=folder,
            start_new_session=True,
        )
    assert server.stdout
    try:
        with server.stdout:
            answer = json.loads(server.stdout.readline() or "{}")
    except KeyboardInterrupt:
        server.terminate()
        raise
    if "run" not in answer:
        kind = Refused if server.wait() == Refused.exit_code and answer else HarnessFault
        raise kind(answer.get("error", f"The service did not start. See {log}."))
    opened = OpenRun(**answer)
    Pointer(bench.root, bench.door(opened.run)).write(folder)
    return opened


def close_runs(bench: Bench, observer: Observer | None = None) -> list[Row]:
    """End every run that `open_run` opened on the benchmark, and return the rows."""
    with closing(Ledger(bench.private)) as ledger:
        runs = [run for each in ledger.unpublished() if isinstance(each.plan, InShell) for run in each.batch.seeds]
    rows, orphaned = [], False
    for run in runs:
        try:
            rows.append(msgspec.convert(Client(bench.door(run)).close(), Row))
        except MootError:
            orphaned = True
    if orphaned:
        rows += resume(bench, observer, play=False)
    return rows


def _still_open(door: Path) -> str | None:
    with suppress(MootError):
        status = Client(door).status()
        return status["run"] if status["open"] else None
    return None


class _Reporter(Observer):
    """Answers the waiting `open_run` with one line, and logs the rest."""

    answered = False

    def note(self, line: str) -> None:
        print(show_moment(time.time()), line, file=sys.stderr)

    def opened(self, run: OpenRun) -> None:
        self.answer(asdict(run))

    def answer(self, document: dict[str, object]) -> None:
        if not self.answered:
            self.answered = True
            os.write(sys.stdout.fileno(), json.dumps(document).encode() + b"\n")


def _serve(root: str, entrant: str, budget: float | None, deadline: float | None, roles: dict[str, str] | None) -> int:
    reporter = _Reporter()
    budget = round(deadline - time.time(), 3) if deadline is not None else budget
    try:
        serve(
            Bench(Path(root)),
            lambda service: service.enter(entrant, InShell(deadline), budget=budget),
            reporter,
            roles=roles,
        )
    except (MootError, OSError) as caught:
        error = explain(caught)
        reporter.answer({"error": str(error)})
        reporter.note(str(error))
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(_serve(*json.loads(sys.argv[1])))
