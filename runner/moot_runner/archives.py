"""Lists the files of a candidate's zip or tar, without unpacking anything to disk."""

import posixpath
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Self, cast

from moot_runner.folders import File, left_out
from moot_schemas.bundle import MAX_FILES, MAX_PATH, Allowance, checked_path
from moot_schemas.errors import Refused
from moot_schemas.units import show_size

_MAX_READ = 2**24
_LEFT_OUT_BYTES = 2**30


class Link(NamedTuple):
    path: str
    target: str


class _Tar(tarfile.TarFile):
    """tarfile reads an extended header whole, however long it claims to be."""

    @classmethod
    def taropen(cls, name: Any, mode: Any = "r", fileobj: Any = None, **options: Any) -> Self:
        if fileobj:
            read = fileobj.read
            fileobj.read = lambda size: read(min(size, _MAX_READ))
        return super().taropen(name, mode, fileobj, **options)


@contextmanager
def archive_files(archive: Path, max_size: int) -> Iterator[list[File]]:
    # Tar comes first: one that holds a zip near its end would pass for that zip.
    try:
        tar = _Tar.open(archive)
    except tarfile.ReadError:
        tar = None
    if tar:
        with tar:
            yield _gather(_tar_members(tar), max_size)
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
            yield _gather(_zip_members(zipped), max_size)
    else:
        raise Refused(f"{archive} is not a folder, a zip or a tar. Give the folder that holds candidate.toml.")


def _tar_members(tar: tarfile.TarFile) -> Iterator[File | Link | None]:
    for member in tar:
        if member.isreg():
            opener = cast(Callable[[], IO[bytes]], partial(tar.extractfile, member))
            yield File(member.name, member.size, bool(member.mode & 0o100), opener)
        elif member.issym():
            yield Link(member.name, posixpath.join(posixpath.dirname(member.name), member.linkname))
        elif member.islnk():
            yield Link(member.name, member.linkname)
        elif member.isdir():
            yield None
        else:
            raise Refused(f"{member.name} in the archive is not a plain file.")
    # tarfile takes a damaged header for the end, and stops short of the checksum. Only zeros may be left.
    rest = cast(IO[bytes], tar.fileobj).read(_MAX_READ)
    if not rest or any(rest):
        raise tarfile.ReadError("it is damaged or cut short")


def _zip_members(zipped: zipfile.ZipFile) -> Iterator[File | Link | None]:
    for member in zipped.infolist():
        name, mode = member.filename.replace("\\", "/"), member.external_attr >> 16
        if member.flag_bits & 1:
            raise Refused("The archive has a password. Pack it without one.")
        if name.endswith("/"):
            yield None
        elif stat.S_ISLNK(mode):
            with zipped.open(member) as content:
                yield Link(name, posixpath.join(posixpath.dirname(name), content.read(MAX_PATH).decode()))
        else:
            yield File(name, member.file_size, bool(mode & 0o100), partial(zipped.open, member))


def _gather(members: Iterator[File | Link | None], max_size: int) -> list[File]:
    """Check each member as it is met, so that a huge archive is refused before it is expanded."""
    found: dict[str, File | Link] = {}
    allowance, expanded = Allowance(max_size), 0
    for number, member in enumerate(members):
        if number > 5 * MAX_FILES:
            raise Refused(f"The archive has more than the limit of {MAX_FILES:,} files.")
        if member is None:
            continue
        path = checked_path(posixpath.normpath(member.path))
        size = member.size if isinstance(member, File) else 0
        if any(map(left_out, path.split("/"))):
            if (expanded := expanded + size) > _LEFT_OUT_BYTES:
                raise Refused(
                    f"The archive holds over {show_size(_LEFT_OUT_BYTES)} of .git and the like. Leave it out."
                )
            continue
        if path in found:
            raise Refused(f"The archive holds {path} twice.")
        allowance.take(size)
        found[path] = member

    def resolve(path: str, member: File | Link | None) -> File:
        for _ in range(8):
            if isinstance(member, Link):
                member = found.get(posixpath.normpath(member.target))
        if not isinstance(member, File):
            raise Refused(f"{path} is a link to no file of the archive. Put a copy in its place.")
        return member._replace(path=path)

    return [resolve(path, member) for path, member in found.items()]
