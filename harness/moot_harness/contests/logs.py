"""The server's log: a JSON object on each line."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import RotatingFileHandler
from pathlib import Path

from moot_harness.runs.observer import Observer
from moot_schemas.units import show_moment

_log = logging.getLogger("moot")
_log.addHandler(logging.NullHandler())  # outside a server, faults are raised


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"at": show_moment(record.created), "level": record.levelname.lower(), "event": record.getMessage()}
        if record.name == "moot.http":  # aiohttp quotes a malformed request, which may hold a token
            return json.dumps(line | {"event": "malformed"})
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | getattr(record, "facts", {}) | trace)


class Logged(Observer):
    def note(self, line: str) -> None:
        _log.info("note", extra={"facts": {"text": line}})


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """All goes to the file. Standard error may be a pipe that fills, so it gets no line that a stranger can cause."""
    file, screen = RotatingFileHandler(path, maxBytes=50_000_000, backupCount=3), logging.StreamHandler(sys.stderr)
    screen.addFilter(lambda record: record.name == "moot" and record.levelno >= logging.INFO)
    _log.setLevel(logging.DEBUG)
    for handler in (file, screen):
        handler.setFormatter(_Json())
        _log.addHandler(handler)
    try:
        yield
    finally:
        for handler in (file, screen):
            _log.removeHandler(handler)
            handler.close()
