"""A candidate in transit: for each file a header line and its bytes, then an end mark.

Folders, zips and tars all become this on the entrant's side, so the harness parses no archive. A stream
without its end mark is not a candidate, which is how a packer takes back a folder that changed under it.
"""

import json
from typing import NamedTuple

from moot_schemas.errors import Refused
from moot_schemas.text import one_line
from moot_schemas.units import show_size

END = b"end\n"
MAX_FILES = 20_000
MAX_PATH = 1024
MAX_DEPTH = 32
MAX_HEADER = 8 * MAX_PATH


class Header(NamedTuple):
    path: str
    size: int
    executable: bool

    def encode(self) -> bytes:
        return json.dumps(self).encode() + b"\n"


def parse_header(line: bytes) -> Header:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case [str(path), int(size), bool(executable)] if size >= 0:
            return Header(checked_path(path), size, executable)
    raise Refused("The upload is not a packed candidate. Send it with `runner submit_candidate`.")


def checked_path(path: str) -> str:
    parts = path.split("/")
    if {"", ".", ".."} & set(parts):
        raise Refused(f"The path {one_line(path, 80)} leads out of the candidate's folder.")
    if any(char < " " or "\ud800" <= char <= "\udfff" for char in path):
        raise Refused(f"The file name {one_line(ascii(path), 80)} is not plain text. Rename the file.")
    if len(path.encode()) > MAX_PATH or len(parts) > MAX_DEPTH or max(len(p.encode()) for p in parts) > 255:
        raise Refused(
            f"The path {one_line(path, 60)} is too long: the limits are {MAX_PATH:,} bytes, "
            f"255 for a name, and {MAX_DEPTH} folders deep."
        )
    return path


class Allowance:
    """Counts files and bytes as they are announced, and refuses at the first one too many."""

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self.size = self.files = 0

    def take(self, size: int) -> None:
        self.size += size
        self.files += 1
        if self.size > self.max_size:
            raise Refused(f"The candidate's files add up to more than the limit of {show_size(self.max_size)}.")
        if self.files > MAX_FILES:
            raise Refused(f"The candidate has more than the limit of {MAX_FILES:,} files.")
