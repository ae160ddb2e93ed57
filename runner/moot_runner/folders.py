"""Lists the files of a candidate's folder."""

import os
import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from moot_schemas.bundle import Allowance, checked_path
from moot_schemas.errors import Refused
from moot_schemas.places import POINTER, in_private, is_private

LEFT_OUT = {"__MACOSX", ".DS_Store", ".git", "__pycache__", POINTER}


class File(NamedTuple):
    """`stamp` changes whenever the file's content may have."""

    path: str
    size: int
    executable: bool
    open: Callable[[], IO[bytes]]
    stamp: tuple[int, ...] = ()


def left_out(name: str) -> bool:
    return name in LEFT_OUT or name.startswith("._")  # macOS tar adds ._NAME beside each file


def folder_files(root: Path, max_size: int, follow_links: bool) -> list[File]:
    """Links to files are followed; those that leave the folder only if `follow_links`."""
    files, allowance = [], Allowance(max_size)
    root = root.resolve()
    folders = [root]
    for folder in folders:
        if is_private(folder):
            raise Refused(f"{folder} is a benchmark's private folder. Keep the candidate in a folder of its own.")
        for path in sorted(folder.iterdir()):
            if left_out(path.name):
                continue
            name = checked_path(path.relative_to(root).as_posix())
            info = path.lstat()
            if stat.S_ISLNK(info.st_mode):
                path = _link_target(path, name, None if follow_links else root)
                info = path.stat()
            if stat.S_ISDIR(info.st_mode):
                folders.append(path)
            elif stat.S_ISREG(info.st_mode):
                allowance.take(info.st_size)
                stamp = (info.st_ino, info.st_mtime_ns, info.st_ctime_ns)
                files.append(File(name, info.st_size, bool(info.st_mode & 0o100), partial(_open, path), stamp))
            else:
                raise Refused(f"{name} is not a plain file. Take it out of the candidate.")
    return files


def _open(path: Path) -> IO[bytes]:
    return path.open("rb", buffering=0)


def _link_target(link: Path, name: str, within: Path | None) -> Path:
    target = Path(os.path.realpath(link))
    if in_private(target) or (within and not target.is_relative_to(within)):
        raise Refused(f"{name} is a link that leads out of the candidate. Put a copy in its place.")
    if not target.is_file():
        raise Refused(f"{name} is a link to a folder or to nothing. Move it out of the candidate.")
    return target
