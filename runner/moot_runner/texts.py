"""Hosts the candidates of the two text tasks, whose answers are bytes and probabilities."""

import sys
from array import array
from collections.abc import Callable
from typing import Any

from moot_runner.host import Entry, Wire
from moot_schemas.wire import Fault, Faulted, Kind, frame


def completing(entry: Entry) -> Entry:
    """The answer goes as hex, since its spaces count."""

    def written(result: object) -> str:
        if not isinstance(result, str | bytes | bytearray):
            raise Faulted(Fault.UNREADABLE, f"It returned {type(result).__name__}, which is neither text nor bytes.")
        return (result.encode(errors="replace") if isinstance(result, str) else result).hex()

    async def awaiting(*arguments: Any) -> str:
        return written(await entry.function(*arguments))

    return entry._replace(
        function=awaiting if entry.is_async else lambda *arguments: written(entry.function(*arguments))
    )


def predicting(entry: Entry, wire: Wire) -> Entry:
    """A case is a batch of passages. The harness tells each one's next byte only once it has the predictions."""
    if entry.is_async or entry.takes_models:
        raise TypeError("write it as `def predict(histories)`")
    predict: Callable[[list[bytes]], Any] = entry.function

    def play(batch: dict[str, int]) -> str:
        histories = [b""] * batch["passages"]
        for step in range(batch["steps"]):
            wire.send(frame(Kind.ASK, wire.case, step + 1, _packed(predict(histories), batch["passages"])))
            while not (frames := wire.receive()):
                pass
            told = frames[0][3]
            histories = [history + told[place : place + 1] for place, history in enumerate(histories)]
        return "done"

    return Entry(play, False, False)


def _packed(rows: Any, passages: int) -> bytes:
    """As 32-bit floats."""
    try:
        rows = rows.detach().float().cpu().numpy() if hasattr(rows, "detach") else rows
        if (numpy := sys.modules.get("numpy")) and isinstance(rows[0], numpy.ndarray):
            table = numpy.asarray(rows, "<f4")
            data, fits = table.tobytes(), table.shape == (passages, 256)
        else:
            each = [row if isinstance(row, array) and row.typecode == "f" else array("f", row) for row in rows]
            data, fits = b"".join(each), len(each) == passages and {*map(len, each)} == {256}
    except (TypeError, ValueError, LookupError, OverflowError):
        fits = False
    if not fits:
        raise Faulted(Fault.UNREADABLE, f"It returned {rows!r:.60}, not a row of 256 probabilities for each history.")
    return bytes(data)
