"""What the rest of the harness knows of a sandbox."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from moot_harness.bench.settings import SandboxLimits
from moot_schemas.errors import HarnessFault
from moot_schemas.wire import Fault


class NoSandbox(HarnessFault):
    """A sandbox could not be started."""


@dataclass(frozen=True)
class Mount:
    """A mount with a `quota` is writable, up to that many bytes in all."""

    source: Path
    target: str
    quota: int | None = None


@dataclass(frozen=True)
class Spec:
    """With `terminal`, that pseudo-terminal takes the place of the three pipes."""

    command: Sequence[str]
    limits: SandboxLimits
    mounts: Sequence[Mount] = ()
    workdir: str = "/tmp"
    env: Mapping[str, str] = field(default_factory=dict)
    terminal: int | None = None
    gpus: Sequence[int] = ()


@dataclass(frozen=True)
class Pipes:
    stdin: asyncio.WriteTransport
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader


@dataclass(frozen=True)
class Breach:
    """A limit that a sandbox went past."""

    fault: Fault
    description: str
