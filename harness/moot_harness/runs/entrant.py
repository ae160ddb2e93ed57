"""Runs an entrant's command in its sandbox until the run ends, then stops it."""

import asyncio
import codecs
import os
from contextlib import ExitStack, suppress
from textwrap import indent
from typing import BinaryIO

from moot_harness import keyboard
from moot_harness.records.events import InSandbox
from moot_harness.runs import terminal
from moot_harness.runs.observer import Observer
from moot_harness.runs.run import Run
from moot_harness.sandboxes.furnishing import data_mounts
from moot_harness.sandboxes.interface import Mount, Spec
from moot_harness.sandboxes.python import LIBRARY, RUNNER_MOUNTS
from moot_harness.sandboxes.running import Sandbox
from moot_schemas.board import Ending
from moot_schemas.places import DOOR_VARIABLE, SOCKET
from moot_schemas.units import show_size
from moot_schemas.wire import MODEL_PORT

# Once the choice is locked, time gains the entrant nothing, and `runner` needs a moment to print its answer.
FINALIZE_GRACE = 1.0
_DOOR = "/moot/door"


async def attend(run: Run, plan: InSandbox, observer: Observer) -> None:
    """With no command, the entrant is a shell on standard input."""
    limits, bench, command = run.grader.settings.entrant, run.grader.bench, plan.command
    mounts = [*run.mounts(limits.disk), *RUNNER_MOUNTS, Mount(bench.door(run.id), _DOOR)]
    mounts += data_mounts(run.grader.settings.compute)
    env = {DOOR_VARIABLE: _DOOR, "MOOT_SEED": str(run.seed)}
    if plan.agent:
        bridge = [run.grader.sandboxes.python.executable, "-I", "-S", f"{LIBRARY}/moot_runner/bridge.py"]
        command, env = [*bridge, str(MODEL_PORT), f"{_DOOR}/{SOCKET}", *command], plan.agent.env | env
    with ExitStack() as cleanup:
        screen = cleanup.enter_context(terminal.relayed()) if not command and terminal.available() else None
        if screen is not None:
            env["TERM"] = os.environ.get("TERM", "xterm")
        shell = ["env", f"PS1={run.id} \\w $ ", "/bin/bash", "--norc"]
        spec = Spec(command or shell, limits, mounts, "/workspace", env, screen)
        async with run.grader.sandboxes.start(spec) as sandbox:
            relays = []
            if screen is None:
                log = cleanup.enter_context((bench.run_folder(run.id) / "entrant.log").open("wb", buffering=0))
                output = _Output(log, limits.output, observer, f"{run.id}: " * (plan.parallel > 1))
                relays = [
                    asyncio.create_task(output.relay(each)) for each in (sandbox.pipes.stdout, sandbox.pipes.stderr)
                ]
                typing = asyncio.create_task(_pass_input(sandbox.pipes.stdin, wanted=not command))
                cleanup.callback(typing.cancel)
            try:
                remark = await _supervise(run, sandbox)
            finally:
                sandbox.kill()
                await asyncio.gather(*relays)
    if remark:
        observer.note(f"{run.id}: the entrant's command {remark}.")


async def _supervise(run: Run, sandbox: Sandbox) -> str | None:
    exited, ended = asyncio.create_task(sandbox.wait()), asyncio.create_task(run.until_ended())
    try:
        await asyncio.wait([exited, ended], return_when=asyncio.FIRST_COMPLETED)
        if run.journal.ending is Ending.FINALIZED:
            await asyncio.wait([exited], timeout=FINALIZE_GRACE)
        elif not run.journal.ending:
            breach, status = sandbox.breach(), exited.result()
            run.journal.end(Ending.ENTRANT_LIMIT if breach else Ending.ENTRANT_DONE)
            return breach.description if breach else f"ended with status {status}" if status else None
        return "was stopped at the deadline" if run.journal.ending is Ending.DEADLINE else None
    finally:
        exited.cancel()
        ended.cancel()


async def _pass_input(sink: asyncio.WriteTransport, *, wanted: bool) -> None:
    """A script piped to `harness run` is the shell's input."""
    while wanted and not sink.is_closing() and (data := await keyboard.read()):
        sink.write(data)
        while not sink.is_closing() and sink.get_write_buffer_size():
            await asyncio.sleep(0.05)
    sink.close()


class _Output:
    """Shows and keeps the command's output as it comes, so that it survives the command being killed."""

    def __init__(self, log: BinaryIO, limit: int, observer: Observer, prefix: str) -> None:
        self._log, self._limit, self._observer, self._prefix = log, limit, observer, prefix
        self._seen = 0

    async def relay(self, stream: asyncio.StreamReader) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while data := await stream.read(2**16):
            room, self._seen = self._limit - self._seen, self._seen + len(data)
            if room >= 0:
                # In a thread, since a stalled terminal or disk must not hold up the deadline.
                await asyncio.to_thread(self._keep, data[:room], decoder.decode(data[:room]))
                if len(data) > room:
                    self._observer.note(f"\nThe entrant's output past {show_size(self._limit)} is dropped.")

    def _keep(self, data: bytes, text: str) -> None:
        with suppress(OSError):
            self._observer.output(indent(text.removesuffix("\n") + "\n", self._prefix) if self._prefix else text)
        with suppress(OSError):
            self._log.write(data)
