"""How the commands find a benchmark and an open run, and how they know a private folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from moot_schemas.errors import Refused
from moot_schemas.migrations import StoredFormat

SETTINGS = "bench.toml"
POINTER = ".moot.json"
POINTER_FORMAT = StoredFormat[dict[str, Any]]()
SITE_MARK = ".moot-site"
DOOR_VARIABLE, JOB_VARIABLE = "RUNNER_DOOR", "MOOT_JOB"
# A run's door is a folder that holds its socket and, once the run has ended, a note that says how.
SOCKET = "socket"
CLOSED_NOTE = "closed"


class Pointer(NamedTuple):
    """Left in a folder so that commands typed there need no settings."""

    bench: Path
    door: Path | None = None

    def write(self, folder: Path) -> None:
        door = self.door and str(self.door.absolute())
        document = {"version": POINTER_FORMAT.version, "bench": str(self.bench.absolute()), "door": door}
        (folder / POINTER).write_text(json.dumps(document) + "\n")


def read_pointer(folder: Path) -> Pointer | None:
    path = folder / POINTER
    # Someone else's file, say in /tmp, must not decide where a candidate is sent.
    if not os.path.isfile(path) or (hasattr(os, "geteuid") and path.stat().st_uid != os.geteuid()):
        return None
    try:
        document = json.loads(path.read_bytes())
        POINTER_FORMAT.migrate(document, document["version"], path)
        return Pointer(Path(document["bench"]), document["door"] and Path(document["door"]))
    except (ValueError, KeyError, TypeError):
        raise Refused(f"{path} is damaged. Delete it, and name the benchmark instead.") from None


def find_pointer() -> Pointer | None:
    here = Path.cwd()
    return next(filter(None, map(read_pointer, (here, *here.parents))), None)


def find_bench() -> Path | None:
    """The benchmark meant when none is named: this folder, the last one used here, or the only one below."""
    if Path(SETTINGS).is_file():
        return Path()
    pointer = find_pointer()
    if pointer and (pointer.bench / SETTINGS).is_file():
        return pointer.bench
    below = [folder for folder in Path().iterdir() if os.path.isfile(folder / SETTINGS)]
    return below[0] if len(below) == 1 else None


def typed(path: Path) -> str:
    """A path as one would type it in this folder."""
    import shlex

    here, whole = Path.cwd(), path.absolute()
    return shlex.quote(str(whole.relative_to(here) if whole.is_relative_to(here) else whole))


def is_private(folder: Path) -> bool:
    """Whether this is some benchmark's private folder."""
    return folder.name == "private" and os.path.isfile(folder.parent / SETTINGS)


def in_private(path: Path) -> bool:
    real = Path(os.path.realpath(path))
    return any(map(is_private, (real, *real.parents)))


def refuse_if_published(path: Path, secret: str = "hidden labels") -> None:
    """A site, a board and a public split are there to be copied to others."""
    for folder in (real := Path(os.path.realpath(path)), *real.parents):
        of_a_bench = folder.name in ("board", "public") and os.path.isfile(folder.parent / SETTINGS)
        if of_a_bench or os.path.isfile(folder / SITE_MARK) or os.path.isfile(folder / "log" / "000001.json"):
            raise Refused(f"{path} is in {folder.name}, a folder that others read, and would hold {secret}.")


@contextmanager
def socket_address(door: Path) -> Iterator[str]:
    """An address for the door's socket that fits the kernel's 108 bytes, however deep the door lies."""
    folder = os.open(door, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET}"
    finally:
        os.close(folder)
