"""An entrant's workspace: copied in before the run, and searched for `final_model` after it."""

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path

from moot_harness.records.artifacts import copy_files
from moot_harness.records.events import Artifact
from moot_harness.runs.run import Run
from moot_harness.runs.uploads import receive, uploading
from moot_harness.sandboxes.interface import Spec
from moot_runner.packer import REFUSED
from moot_schemas.errors import HarnessFault, Refused
from moot_schemas.places import in_private
from moot_schemas.text import one_line

FINAL_MODEL = "final_model"
_PACKING_TIME = 1800


def snapshot(source: Path | None, target: Path) -> None:
    if source is None:
        target.mkdir()
    elif not source.is_dir():
        raise Refused(f"The workspace {source} is not a folder.")
    elif in_private(source):
        raise Refused(f"The workspace {source} is in a benchmark's private folder. Copy it out first.")
    else:
        copy_files(source.resolve(), target)


async def pack_final_model(run: Run) -> Artifact | None:
    """It is packed inside a sandbox, so a link that the entrant made leads nowhere that it could not go."""
    if not os.path.lexists(run.workspace / FINAL_MODEL):
        return None
    settings, sandboxes = run.grader.settings, run.grader.sandboxes
    packer = [sandboxes.python.executable, "-P", "-m", "moot_runner.packer"]
    spec = Spec(
        [*packer, f"/workspace/{FINAL_MODEL}", str(settings.candidate.max_size)], settings.entrant, run.mounts()
    )
    async with uploading(run.scratch, settings.candidate) as upload, sandboxes.start(spec) as sandbox:

        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await sandbox.pipes.stdout.read(2**20):
                yield chunk

        try:
            async with asyncio.timeout(_PACKING_TIME):
                finish = await receive(upload, chunks())
        except TimeoutError:
            raise HarnessFault(f"Packing {FINAL_MODEL} did not finish.") from None
        await asyncio.to_thread(finish)
        complaint = one_line((await sandbox.pipes.stderr.read()).decode(errors="replace")[-500:])
        if (status := await sandbox.wait()) == REFUSED:
            raise Refused(complaint)
        if status:
            raise HarnessFault(f"Packing {FINAL_MODEL} ended with status {status}. {complaint}")
        return await asyncio.to_thread(run.grader.keep, upload)
