"""What a sandbox holds, whichever program starts it."""

import os
from collections.abc import Sequence
from pathlib import Path

from moot_harness.bench.settings import Provided
from moot_harness.sandboxes.interface import Mount, Spec
from moot_harness.sandboxes.python import Python
from moot_schemas.errors import Refused
from moot_schemas.places import in_private

NOBODY = 65534
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_ENV = {"HOME": "/tmp", "USER": "entrant", "LANG": "C.UTF-8"}
_GPU_CONTROLS = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")


def system_mounts() -> list[Mount]:
    """The host's programs and libraries."""
    return [Mount(Path(path), path) for path in _SYSTEM if os.path.exists(path)]


def data_mounts(provided: Provided) -> list[Mount]:
    for path in map(Path, provided.data):
        if not path.exists() or in_private(path):
            raise Refused(f"`data` in bench.toml names {path}, which is missing or in a benchmark's private folder.")
    return [Mount(path, f"/data/{path.name}") for path in map(Path, provided.data)]


def gpu_devices(gpus: Sequence[int], devices: Path = Path("/dev")) -> list[str]:
    """NVIDIA's, by their numbers."""
    cards = [devices / f"nvidia{number}" for number in gpus]
    for card in (card for card in cards if not card.exists()):
        raise Refused(f"`gpus` in bench.toml asks for {card}, which this machine lacks.")
    return [str(path) for path in (*cards, *(devices / name for name in _GPU_CONTROLS)) if cards and path.exists()]


def files(python: Python, user: int, group: int) -> dict[str, str]:
    return python.scripts() | {
        "/etc/passwd": f"entrant:x:{user}:{group}::/tmp:/bin/bash\n",
        "/etc/group": f"entrant:x:{group}:\n",
        "/etc/hosts": "127.0.0.1 localhost sandbox\n",
    }


def environment(python: Python, spec: Spec) -> dict[str, str]:
    return {**python.env, **_ENV, **spec.env}


def largest_file(spec: Spec) -> int:
    """In KiB, and a little above the quota, so that reaching it is always seen as a breach."""
    return max(spec.limits.scratch, *(mount.quota or 0 for mount in spec.mounts), 0) // 1024 + 1024


def hiding_places(hidden: Path | None, mounts: Sequence[Mount]) -> list[str]:
    """Wherever the mounts would show the hidden folder."""
    if hidden is None:
        return []
    real = hidden.resolve()
    sources = [(mount.source.resolve(), mount.target) for mount in mounts]
    return [str(target / real.relative_to(source)) for source, target in sources if real.is_relative_to(source)]
