"""Files that are whole and on disk, or not there at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from moot_harness.records.temporary import create_temporary_directory
from moot_schemas.errors import Refused
from moot_schemas.places import refuse_if_published


def sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    for folder, _, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in files):
            if not os.path.islink(path):
                sync(path)
        sync(folder)


def place(draft: Path, path: Path) -> None:
    """Give a finished file or folder its name."""
    sync_tree(draft) if draft.is_dir() else sync(draft)
    draft.rename(path)
    sync(path.parent)


@contextmanager
def private_copy(out: Path) -> Iterator[Path]:
    """A folder to fill with hidden labels. It becomes `out` once it is whole, and only its owner can open it."""
    refuse_if_published(out)
    if out.exists() and any(out.iterdir()):
        raise Refused(f"{out} holds files already. Choose another folder with --out.")
    (out := out.resolve()).parent.mkdir(parents=True, exist_ok=True)
    with create_temporary_directory(out.parent) as draft:
        draft.chmod(0o700)
        yield draft
        place(draft, out)


def owner_only(path: str, flags: int) -> int:
    """An opener for a file that holds a secret or hidden items."""
    return os.open(path, flags, 0o600)
