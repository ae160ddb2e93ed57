"""Candidates' files, stored by digest. An artifact exists whole or not at all, and never changes."""

import errno
import hashlib
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from io import FileIO
from pathlib import Path

from moot_harness.bench.settings import CandidateLimits
from moot_harness.records.disk_space import get_spare_bytes
from moot_harness.records.durable import place
from moot_harness.records.events import Artifact
from moot_schemas.bundle import END, MAX_HEADER, Allowance, Header, parse_header
from moot_schemas.errors import Refused
from moot_schemas.manifest import read_manifest
from moot_schemas.places import POINTER, is_private
from moot_schemas.text import one_line
from moot_schemas.units import show_size

_WRITEBACK = 2**25


class ArtifactStore:
    def __init__(self, private: Path) -> None:
        self._root = private / "artifacts"

    def path(self, artifact: Artifact) -> Path:
        return self._folder(artifact.digest)

    def is_whole(self, digest: str) -> bool:
        folder, files = self._folder(digest), {}
        for path in (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()):
            if not stat.S_ISREG((info := path.lstat()).st_mode):
                return False
            with path.open("rb") as file:
                header = Header(path.relative_to(folder).as_posix(), info.st_size, bool(info.st_mode & stat.S_IXUSR))
                files[header] = hashlib.file_digest(file, "sha256")
        return _digest(files) == digest

    def checked(self, digest: str) -> Path:
        if not self.is_whole(digest):
            raise Refused(f"{self._folder(digest)} is missing or has changed. Restore it from a backup.")
        return self._folder(digest)

    def _folder(self, digest: str) -> Path:
        return self._root / digest.removeprefix("sha256:")

    def keep(self, upload: Upload, admit: Callable[[Path], object]) -> Artifact:
        """`admit` sees the files first, and may refuse them."""
        artifact = upload.describe()
        admit(upload.folder)
        self._root.mkdir(exist_ok=True)
        try:
            if not self.path(artifact).exists():
                place(upload.folder, self.path(artifact))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # another run stored the same files first
                raise
        return artifact


def _digest(files: Mapping[Header, hashlib._Hash]) -> str:
    listing = "".join(f"{files[h].hexdigest()} {'x' if h.executable else '-'} {h.path}\n" for h in sorted(files))
    return "sha256:" + hashlib.sha256(listing.encode()).hexdigest()


def copy_files(source: Path, target: Path) -> None:
    """Links stay links, no benchmark's private folder comes along, and everything in the copy is writable."""
    target.mkdir()
    for path in source.iterdir():
        mode, new = path.lstat().st_mode, target / path.name
        if stat.S_ISLNK(mode):
            new.symlink_to(path.readlink())
        elif stat.S_ISDIR(mode) and not is_private(path):
            copy_files(path, new)
        elif stat.S_ISREG(mode) and path.name != POINTER:
            shutil.copy2(path, new)
            new.chmod(mode & 0o777 | 0o600)


class Upload:
    """Unpacks a bundle as its bytes arrive, and computes its digest and size.

    An entrant's upload `keeps_reserve`: it is refused before it would use the disk space that the records need.
    """

    def __init__(self, parent: Path, limits: CandidateLimits, *, keeps_reserve: bool = False) -> None:
        self._keeps_reserve = keeps_reserve
        self.folder = Path(tempfile.mkdtemp(dir=parent, prefix="upload-"))
        self.complete = False
        self._max_gzipped = limits.max_gzipped_size
        self._allowance = Allowance(limits.max_size)
        self._files: dict[Header, hashlib._Hash] = {}
        self._line = b""
        self._file: FileIO | None = None
        self._hash = hashlib.sha256()
        self._left = self._unflushed = 0

    @property
    def size(self) -> int:
        """Of the files announced so far."""
        return self._allowance.size

    def feed(self, data: bytes) -> None:
        view, start = memoryview(data), 0
        while start < len(data):
            if self.complete:
                raise Refused("The upload goes on past its end mark.")
            if self._file:
                start += self._write(self._file, view[start : start + self._left])
                continue
            end = data.find(b"\n", start, start + MAX_HEADER) + 1 or min(len(data), start + MAX_HEADER)
            self._line += data[start:end]
            start = end
            if self._line == END:
                self.complete = True
            elif self._line.endswith(b"\n") or len(self._line) >= MAX_HEADER:
                self._begin(parse_header(self._line))

    def describe(self) -> Artifact:
        """Check all that can be checked without running the candidate."""
        if not self.complete:
            raise Refused("The upload was cut short, so nothing was stored.")
        manifest = read_manifest(self.folder)
        headers = sorted(self._files)
        if self._max_gzipped and any(size > self._max_gzipped for size in self._gzipped_sizes(headers)):
            raise Refused(f"The candidate is past the limit of {show_size(self._max_gzipped)} after gzip.")
        for folder, _, _ in os.walk(self.folder):
            os.chmod(folder, 0o755)
        return Artifact(_digest(self._files), self.size, manifest.name, manifest.entry)

    def discard(self) -> None:
        self.complete = True  # so that a writer that is still at work stops
        if self._file:
            self._file.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _begin(self, header: Header) -> None:
        self._allowance.take(header.size)
        path = self.folder / header.path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = FileIO(path, "x")
        except FileExistsError, NotADirectoryError:
            raise Refused(f"The candidate holds {one_line(header.path, 80)} twice.") from None
        os.fchmod(self._file.fileno(), 0o555 if header.executable else 0o444)
        self._hash = self._files[header] = hashlib.sha256()
        self._line, self._left = b"", header.size
        self._write(self._file, memoryview(b""))

    def _write(self, file: FileIO, data: memoryview) -> int:
        if self._keeps_reserve and self._left >= (spare_bytes := get_spare_bytes(self.folder)):
            raise Refused(
                f"The harness's disk has {show_size(spare_bytes)} left for uploads, and this one needs more. "
                "Promoting and finalizing still work."
            )
        written = file.write(data)
        self._hash.update(data[:written])
        self._left -= written
        self._unflushed += written
        if self._unflushed >= _WRITEBACK:
            # This starts the disk writing now, so that little is left for the fsync at the end.
            os.posix_fadvise(file.fileno(), max(file.tell() - self._unflushed, 0), 0, os.POSIX_FADV_DONTNEED)
            self._unflushed = 0
        if not self._left:
            file.close()
            self._file = None
        return written

    def _gzipped_sizes(self, headers: list[Header]) -> Iterator[int]:
        """The size so far of the paths and contents under gzip, so that the caller can stop early."""
        gzip, size = zlib.compressobj(wbits=31), 0
        for header in headers:
            size += len(gzip.compress(header.path.encode()))
            with (self.folder / header.path).open("rb") as file:
                while chunk := file.read(2**20):
                    yield (size := size + len(gzip.compress(chunk)))
        yield size + len(gzip.flush())
