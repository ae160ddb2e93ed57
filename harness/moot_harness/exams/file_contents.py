"""Stream the text in a file of any format, identified by its content and not by its name."""

import bz2
import codecs
import gzip
import html
import json
import lzma
import os
import subprocess
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

from moot_schemas.errors import Refused
from moot_schemas.swelling import refuse_swelling
from moot_schemas.text import one_line

CHUNK_BYTES = 2**20
MAX_ARCHIVE_DEPTH = 4
_HEADER_BYTES = 4096
_PARQUET_BATCH_ROWS = 1024
_MAX_CONTROL_SHARE = 0.02
_CONTROL_BYTES = bytes(byte for byte in range(32) if byte not in b"\t\n\v\f\r\x1b")
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# zipfile raises RuntimeError for an encrypted member, and `refuse_swelling` raises Refused.
_READ_ERRORS = (
    *(OSError, EOFError, ValueError, RuntimeError, Refused),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError),
)


def read_text_chunks(path: str) -> Iterator[bytes]:
    """Yield the text of the file at `path`, with archives unpacked and UTF-16 or UTF-32 converted to UTF-8.

    Binary content yields nothing. A damaged file yields the text that precedes the damage.
    """
    with suppress(*_READ_ERRORS), open(path, "rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        text_size = 0
        for chunk in _read_stream(file, file_size, depth=0):
            yield chunk
            text_size += len(chunk)
            refuse_swelling(file_size, text_size)


def is_git_directory(path: str) -> bool:
    return os.path.isdir(f"{path}/objects") and os.path.isfile(f"{path}/HEAD")


def read_git_chunks(git_directory: str) -> Iterator[bytes]:
    """Yield the text of every version of every file in the repository at `git_directory`."""
    command = ["git", "--git-dir", git_directory, "cat-file", "--batch-all-objects", "--batch", "--unordered"]
    try:
        git = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except FileNotFoundError:
        raise Refused(f"Searching {git_directory} for hidden items needs git. Install it, or move that away.") from None
    with git:
        assert git.stdout and git.stderr
        for header in git.stdout:
            _, object_type, size_field = header.split()
            object_size = int(size_field)
            with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as content:
                while remaining_bytes := object_size - content.tell():
                    if not content.write(git.stdout.read(min(remaining_bytes, CHUNK_BYTES))):
                        break
                git.stdout.readline()
                content.seek(0)
                if object_type == b"blob":
                    yield from _read_members(iter([content]), object_size, depth=0)
        error_output = git.stderr.read().decode(errors="replace")
    if git.returncode:
        raise Refused(f"{git_directory} cannot be searched for hidden items: {one_line(error_output, 200)}")


def _read_stream(stream: IO[bytes], file_size: int, depth: int) -> Iterator[bytes]:
    """Dispatch on the header of `stream`, which is nested `depth` levels deep in a file of `file_size` bytes."""
    if depth > MAX_ARCHIVE_DEPTH:
        return
    header = stream.read(_HEADER_BYTES)
    stream.seek(0)
    decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if header.startswith(magic)), None)
    if decompress:
        with decompress(stream) as decompressed:
            yield from _read_stream(decompressed, file_size, depth + 1)
    elif header.startswith(b"PK\x03\x04"):
        with _open_random_access(stream, file_size, depth) as file:
            yield from _read_members(_open_zip_members(file), file_size, depth)
    elif header[257:262] == b"ustar":
        with _open_random_access(stream, file_size, depth) as file:
            yield from _read_members(_open_tar_members(file), file_size, depth)
    elif header.startswith(b"PAR1"):
        with _open_random_access(stream, file_size, depth) as file:
            yield from _read_parquet(file)
    else:
        yield from _read_text(stream, header)


@contextmanager
def _open_random_access(stream: IO[bytes], file_size: int, depth: int) -> Iterator[IO[bytes]]:
    """Copy a nested `stream` to a temporary file, because each backward seek would decompress it again."""
    if depth == 0:
        yield stream
        return
    with tempfile.TemporaryFile() as file:
        while chunk := stream.read(CHUNK_BYTES):
            file.write(chunk)
            refuse_swelling(file_size, file.tell())
        file.seek(0)
        yield file


def _open_zip_members(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            with suppress(*_READ_ERRORS), archive.open(member) as stream:
                yield stream


def _open_tar_members(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            stream = archive.extractfile(member) if member.isfile() else None
            if stream:
                yield stream


def _read_members(members: Iterator[IO[bytes]], file_size: int, depth: int) -> Iterator[bytes]:
    for member in members:
        with suppress(*_READ_ERRORS):
            yield from _read_stream(member, file_size, depth + 1)
        yield b"\n"


def _read_parquet(file: IO[bytes]) -> Iterator[bytes]:
    import pyarrow
    import pyarrow.parquet

    with suppress(pyarrow.ArrowException):
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=CHUNK_BYTES, pre_buffer=False)
        text_columns = [column.path for column in parquet.schema if column.physical_type == "BYTE_ARRAY"]
        for batch in parquet.iter_batches(_PARQUET_BATCH_ROWS, columns=text_columns, use_threads=False):
            for column in batch.columns:
                yield json.dumps(column.to_pylist(), ensure_ascii=False, default=_decode_cell).encode()


def _decode_cell(value: object) -> str:
    return value.decode(errors="ignore") if isinstance(value, bytes) else ""


def _read_text(stream: IO[bytes], header: bytes) -> Iterator[bytes]:
    encoding = json.detect_encoding(header[:4])
    is_wide = not encoding.startswith("utf-8")
    if _is_binary(header.decode(encoding, "replace").encode() if is_wide else header):
        return
    chunks: Iterator[bytes] = iter(partial(stream.read, CHUNK_BYTES), b"")
    if is_wide:
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, "ignore"))
    if header.startswith((b"<?xml", b"<sst", b"<worksheet")):  # The parts of an xlsx workbook.
        texts = codecs.iterdecode(chunks, "utf-8", "ignore")
        chunks = (html.unescape(text).replace("_x000D_", "").encode() for text in texts)
    for chunk in chunks:
        if _is_binary(chunk[:_HEADER_BYTES]):
            return
        yield chunk


def _is_binary(sample: bytes) -> bool:
    """Return whether `sample` has too many control bytes for text. A safetensors file has NULs only in its length."""
    control_count = len(sample) - len(sample.translate(None, _CONTROL_BYTES))
    return b"\0" in sample[:16] or control_count > max(_MAX_CONTROL_SHARE * len(sample), 4)
