"""Packs a folder or an archive into a bundle. Run as a module, it writes one to standard output."""

import lzma
import os
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from moot_runner.archives import archive_files
from moot_runner.folders import File, folder_files
from moot_schemas.bundle import END, Allowance, Header
from moot_schemas.errors import Refused, explain
from moot_schemas.manifest import MANIFEST, MAX_MANIFEST, NO_MANIFEST, parse_manifest
from moot_schemas.places import in_private

CHUNK = 2**20
TRIES = 3
REFUSED = 65  # not 1, which is also how a crash exits
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)
_UNSUPPORTED = (NotImplementedError, UnicodeDecodeError)
T = TypeVar("T")


class Changed(Exception):
    """The files changed while they were being read."""


def pack_into(send: Callable[[Iterator[bytes]], T], source: Path, max_size: int, *, follow_links: bool) -> T:
    """Hand `send` the bundle, and a new one each time that the folder changes under the packer."""
    for _ in range(TRIES):
        try:
            return send(pack(source, max_size, follow_links=follow_links))
        except Changed:
            continue
    raise Refused(f"{source} keeps changing while it is packed. Let whatever writes there finish first.")


def pack(source: Path, max_size: int, *, follow_links: bool) -> Iterator[bytes]:
    if not os.path.exists(source):
        raise Refused(f"{source} does not exist.")
    if in_private(source):
        raise Refused(f"{source} is in a benchmark's private folder. Copy the candidate out of it first.")
    if source.is_dir():
        yield from _pack_folder(source, max_size, follow_links)
    elif source.is_file():
        try:
            with archive_files(source, max_size) as files:
                yield from _stream(files, max_size)
        except (*_DAMAGE, *_UNSUPPORTED, Changed) as error:
            raise Refused(f"{source} cannot be read as an archive: {error}. Pack it again.") from None
    else:
        raise Refused(f"{source} is not a folder, a zip or a tar.")
    yield END


def pack_stored(folder: Path) -> Iterator[bytes]:
    """A candidate that the harness holds, which has been through `pack` before."""
    yield from _pack_folder(folder, sys.maxsize, follow_links=False)
    yield END


def _pack_folder(folder: Path, max_size: int, follow_links: bool) -> Iterator[bytes]:
    def fingerprint(files: list[File]) -> list[object]:
        return [(file.path, file.size, file.stamp) for file in files]

    try:
        files = folder_files(folder, max_size, follow_links)
        yield from _stream(files, max_size)
        if fingerprint(folder_files(folder, max_size, follow_links)) != fingerprint(files):
            raise Changed
    except FileNotFoundError:
        raise Changed from None
    except OSError as error:
        raise explain(error) from None


def _stream(files: list[File], max_size: int) -> Iterator[bytes]:
    tops = {file.path.partition("/")[:2] for file in files}
    if len(tops) == 1 and tops.pop()[1]:
        files = [file._replace(path=file.path.partition("/")[2]) for file in files]
    _check_manifest(files)
    allowance = Allowance(max_size)
    for file in files:
        allowance.take(file.size)
        yield Header(file.path, file.size, file.executable).encode()
        with file.open() as content:
            left = file.size
            while left:
                if not (chunk := content.read(min(left, CHUNK))):
                    raise Changed(f"{file.path} is cut short")
                left -= len(chunk)
                yield chunk


def _check_manifest(files: list[File]) -> None:
    """The harness checks it too. Doing so here names a mistake before gigabytes are sent."""
    manifest = next((file for file in files if file.path == MANIFEST), None)
    if manifest is None:
        near = [file.path for file in files if MANIFEST in file.path.lower()]
        raise Refused(f"The candidate has {near[0]}, but no {MANIFEST} at its top." if near else NO_MANIFEST)
    with manifest.open() as content:
        parse_manifest(content.read(MAX_MANIFEST + 1))


if __name__ == "__main__":
    try:
        sys.stdout.buffer.writelines(pack(Path(sys.argv[1]), int(sys.argv[2]), follow_links=True))
    except Refused as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(REFUSED)
