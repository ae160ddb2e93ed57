"""Runs one candidate inside its sandbox: loads the entry point, then answers the cases on the wire.

Nothing here is trusted. The harness keeps the clock, the limits and the score on its own side.
"""

import inspect
import json
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from moot_schemas.wire import MAX_ANSWER, MODEL_URL, Decoder, Fault, Faulted, Frame, Kind, frame

MAX_TRACEBACK = 8000


class Wire:
    """Takes over standard input and output, so that what the candidate prints goes to its log."""

    def __init__(self) -> None:
        self.source, self._sink = os.dup(0), open(os.dup(1), "wb")  # noqa: SIM115
        self._decoder = Decoder()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._pid = os.getpid()
        self.case = 0

    def receive(self) -> list[Frame]:
        return self._read(self.source)

    def begin(self, case: int) -> None:
        """The candidate's function is about to be called, in this thread or task."""
        self.case = case

    def end(self, case: int) -> Faulted | None:
        """Why the case's last call through an SDK failed, if it did. The SDK's own error does not say."""
        return None

    def _read(self, source: int) -> list[Frame]:
        data = os.read(source, 2**16)
        if not data:
            os._exit(0)
        return self._decoder.feed(data)

    def send(self, data: bytes) -> None:
        if os.getpid() != self._pid:
            os._exit(0)  # a fork that returned from the candidate's function is not a second host
        self._sink.write(data)
        self._sink.flush()


class Entry(NamedTuple):
    function: Callable[..., Any]
    is_async: bool
    takes_models: bool


def answer_frame(case: int, result: Any) -> bytes:
    """A result is a verdict, or a dict of "verdict" and notes to keep with it."""
    notes = {**result} if isinstance(result, dict) and "verdict" in result else {"verdict": result}
    verdict = notes.pop("verdict")
    if verdict is None:  # As text, it would pass for a class named "none".
        from moot_runner.verdicts import get_rules_version

        if get_rules_version() > 1:
            return error_frame(Kind.FAULT, case, Faulted(Fault.UNREADABLE, "It returned None, which is not a verdict."))
    text = (verdict if isinstance(verdict, str) else str(verdict)).strip()[:MAX_ANSWER]
    return frame(Kind.ANSWER, case, 0, json.dumps([text, notes] if notes else [text], default=str).encode())


def error_frame(kind: Kind, case: int, error: BaseException) -> bytes:
    if not isinstance(error, Faulted):
        import traceback

        report = traceback.TracebackException.from_exception(error)
        library = os.path.dirname(os.__file__)
        ours = (os.path.dirname(__file__), "<frozen importlib", f"{library}/importlib", f"{library}/concurrent")
        report.stack[:] = [step for step in report.stack if not step.filename.startswith(ours)]
        error = Faulted(Fault.CRASH, "".join(report.format())[-MAX_TRACEBACK:])
    return frame(kind, case, 0, error.encode())


def load_code(entry: str) -> Entry:
    module, _, name = entry.partition(":")
    sys.path.insert(0, os.getcwd())
    function = getattr(import_module(module), name)
    if inspect.isclass(function):
        raise TypeError(f"{name} is a class. Name a function, or an instance that can be called")
    is_async = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function), type(function).__call__)))
    signature = inspect.signature(function)
    required = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())
    takes_models = required == 2 or "models" in signature.parameters
    try:
        signature.bind(*[None] * (1 + takes_models))
    except TypeError:
        raise TypeError(f"write it as `def {name}(item)` or `def {name}(item, models)`") from None
    return Entry(function, is_async, takes_models)


def load_data(shape: str) -> Entry:
    """A protocol. Its folder is never on the import path, so none of the entrant's code runs."""
    from pathlib import Path

    from moot_runner.protocols.interpreter import Hearing
    from moot_runner.protocols.spec import load_protocol
    from moot_schemas.manifest import read_manifest
    from moot_schemas.tasks import shaped

    protocol = load_protocol(read_manifest(Path()).protocol or {}, Path(), shaped(*json.loads(shape)))
    return Entry(lambda item, models: Hearing(protocol, item, models).hold(), True, True)


def serve_in_turn(wire: Wire, function: Callable[..., Any]) -> None:
    wire.send(frame(Kind.READY))
    while True:
        for _, case, _, payload in wire.receive():
            # No START is sent: the harness starts the oldest case's clock whenever none is running.
            try:
                wire.begin(case)
                outcome = answer_frame(case, function(json.loads(payload)))
                wire.end(case)
            except BaseException as error:
                outcome = error_frame(Kind.FAULT, case, wire.end(case) or error)
            wire.send(outcome)


def main(shape: str, threads: str, code: str | None = None) -> None:
    if os.environ.get("ANTHROPIC_BASE_URL") == MODEL_URL:
        from moot_runner.endpoint import SharedWire

        wire: Wire = SharedWire()
    else:
        wire = Wire()
    wire.send(frame(Kind.HELLO))
    try:
        entry = load_code(code) if code else load_data(shape)
        if (task := json.loads(shape)[0]) in ("completion", "compression"):
            from moot_runner import texts

            entry = texts.completing(entry) if task == "completion" else texts.predicting(entry, wire)
    except BaseException as error:
        wire.send(error_frame(Kind.UNFIT, 0, error))
        os._exit(1)
    if entry.is_async or entry.takes_models:
        from moot_runner.async_host import Together

        Together(wire, entry, int(threads)).serve()
    else:
        serve_in_turn(wire, entry.function)
