"""Where everything of a benchmark lies."""

import hmac
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from moot_schemas.errors import Refused
from moot_schemas.places import SETTINGS, find_bench

Side = Literal["public", "hidden"]
SIDES: tuple[Side, Side] = ("public", "hidden")


@dataclass(frozen=True)
class Bench:
    root: Path

    @classmethod
    def at(cls, path: Path | None) -> Bench:
        path = path or find_bench()
        if path is None:
            raise Refused("Name a benchmark's folder. `harness init` makes one, and `harness demo` an example.")
        for part in (SETTINGS, "private/secret", "board/log"):
            if not (path / part).exists():
                raise Refused(f"{path} is not a benchmark: it has no {part}. `harness init` makes one.")
        return cls(path.resolve())

    @property
    def settings(self) -> Path:
        return self.root / SETTINGS

    @property
    def public(self) -> Path:
        return self.root / "public"

    @property
    def private(self) -> Path:
        return self.root / "private"

    @property
    def board(self) -> Path:
        return self.root / "board"

    @property
    def public_items(self) -> Path:
        """The entrants' copy of the current public split."""
        return self.public / "items.jsonl"

    @property
    def public_text(self) -> Path:
        """For the text tasks: the public windows in one piece, to train on."""
        return self.public / "text.txt"

    def exam_folder(self, version: int) -> Path:
        return self.private / "exams" / str(version)

    def split_file(self, version: int, side: Side) -> Path:
        return self.exam_folder(version) / f"{side}.jsonl"

    def salt(self, version: int) -> bytes:
        return self.key("salt", str(version))

    @property
    def oracle(self) -> Path:
        return self.private / "oracle.json"

    @property
    def secret(self) -> Path:
        return self.private / "secret"

    @property
    def heartbeat(self) -> Path:
        """Written for as long as a contest is served, with any fault that holds up a row."""
        return self.private / "heartbeat"

    def run_folder(self, run: str) -> Path:
        return self.private / "runs" / run

    def row_folder(self, row: str) -> Path:
        return self.private / "rows" / row

    def door(self, run: str) -> Path:
        return self.run_folder(run) / "door"

    @cached_property
    def _secret(self) -> bytes:
        return self.secret.read_bytes().strip()

    def key(self, *purpose: str) -> bytes:
        """A key for one purpose, which reveals neither the secret nor any other key."""
        return hmac.digest(self._secret, "/".join(purpose).encode(), "sha256")

    def seed(self, *purpose: str) -> int:
        return int.from_bytes(self.key(*purpose))
