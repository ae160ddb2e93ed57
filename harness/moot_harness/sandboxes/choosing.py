"""Finds a kind of sandbox that works on this machine."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Protocol

from moot_harness.bench.settings import SandboxLimits, Settings
from moot_harness.sandboxes import furnishing
from moot_harness.sandboxes.bubblewrap import Bubblewrap
from moot_harness.sandboxes.interface import NoSandbox, Spec
from moot_harness.sandboxes.python import Python
from moot_harness.sandboxes.running import Sandbox
from moot_schemas.errors import HarnessFault, Refused
from moot_schemas.text import one_line
lazy from moot_harness.sandboxes.docker import Docker


class Sandboxes(Protocol):
    python: Python
    image: str | None  # its digest

    @property
    def version(self) -> str: ...

    def start(self, spec: Spec) -> AbstractAsyncContextManager[Sandbox]:
        """Every process of the sandbox is gone when the block ends, or when the harness dies."""


async def working_sandboxes(settings: Settings, private: Path | None) -> Sandboxes:
    """The kind that the settings name. With none named: bubblewrap, or Docker where that is unusable."""

    async def tried(kind: str) -> Sandboxes:
        found = await asyncio.to_thread(_made, kind, settings, private)
        await try_python(found, settings.candidate)
        return found

    if settings.image and settings.sandbox == "bubblewrap":
        raise Refused("bench.toml names an `image`, which only the Docker sandbox can run.")
    for provided in (settings.candidate, settings.compute):
        furnishing.data_mounts(provided)
        furnishing.gpu_devices(provided.gpus)
    if settings.sandbox or settings.image:
        return await tried(settings.sandbox or "docker")
    try:
        return await tried("bubblewrap")
    except NoSandbox:
        with suppress(NoSandbox):
            return await tried("docker")
        raise


def _made(kind: str, settings: Settings, private: Path | None) -> Sandboxes:
    if kind == "bubblewrap":
        return Bubblewrap(Python.find(settings.python), private)
    return Docker(settings.python, private, settings.image)


async def try_python(sandboxes: Sandboxes, limits: SandboxLimits) -> None:
    """Fails unless Moot's own code loads in a real sandbox."""
    async with sandboxes.start(Spec([sandboxes.python.executable, "-c", "import moot_runner"], limits)) as box:
        complaint = (await box.pipes.stderr.read()).decode(errors="replace")
        if await box.wait():
            if breach := box.breach():
                raise HarnessFault(f"Python alone {breach.description}. Raise that in bench.toml.")
            raise HarnessFault(
                f"Python does not run in the sandbox ({one_line(complaint[-300:])}). "
                "Its files and Moot's must be readable by every user."
            )
