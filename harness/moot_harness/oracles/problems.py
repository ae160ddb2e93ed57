"""The tasks that an oracle knows how to check, as a benchmark stores them."""

from pathlib import Path
from typing import Any

import msgspec

from moot_schemas.errors import Refused
from moot_schemas.migrations import StoredFormat

ORACLE_FORMAT = StoredFormat[dict[str, Any]]()


class Problem(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """`tests` is Python code, or pairs of an input and its output. A problem is known by its question.

    `code_prompt` is the code that a function body continues, if that is not the question. `checker` is the source of a
    program that decides whether an output is right. `time_limit` is the task's own, in seconds for each input.
    """

    id: str
    question: str
    reference: str | None = None
    tests: str | tuple[tuple[str, str], ...] | None = None
    entry_point: str | None = None
    code_prompt: str | None = None
    checker: str | None = None
    time_limit: float | None = None


class Oracle(msgspec.Struct, frozen=True):
    """`time_limit` is in seconds of processor time, for a solution's tests or for one input."""

    kind: str
    time_limit: float
    problems: list[Problem]
    version: int = ORACLE_FORMAT.version

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.encode(self))

    @classmethod
    def read(cls, path: Path) -> Oracle:
        try:
            document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
            ORACLE_FORMAT.migrate(document, document.get("version"), path)
            return msgspec.convert(document | {"version": ORACLE_FORMAT.version}, cls)
        except ValueError as error:
            raise Refused(f"{path} is damaged: {error}") from None
