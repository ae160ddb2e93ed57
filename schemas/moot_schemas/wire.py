"""The wire between the harness and the host that runs a candidate in its sandbox.

Each frame has a kind, a case number, an exchange number and a payload. Case numbers count from 1 in every
sandbox and mean nothing outside it. The host imports this at each start, so it stays light.
"""

import struct
from enum import IntEnum, StrEnum

MAX_PAYLOAD = 2**24
MAX_ANSWER = 200
MAX_NOTES = 2000
# Where a program in a sandbox finds its model, and the settings by which the makers' SDKs do. The keys are no secret.
MODEL_PORT = 8642
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"
SDK_SETTINGS = {
    "OPENAI_BASE_URL": f"{MODEL_URL}/v1",
    "OPENAI_API_KEY": "none",
    "ANTHROPIC_BASE_URL": MODEL_URL,
    "ANTHROPIC_API_KEY": "none",
}
_HEADER = struct.Struct("<BIII")


class Kind(IntEnum):
    # To the host.
    CASE = 1  # the item, as JSON
    REPLY = 2  # what an ASK asked for
    DENIAL = 3  # why an ASK gets no reply, as a Faulted
    # From the host.
    HELLO = 10  # the host runs; whatever fails from here on is the candidate's fault
    READY = 11  # the entry point has loaded
    UNFIT = 12  # why it has not, as a Faulted
    START = 13  # the case's clock starts
    ASK = 14  # one exchange within a case; its clock stops until the reply
    ANSWER = 15  # the function's result, as JSON
    FAULT = 16  # why the function has no result, as a Faulted


class Fault(StrEnum):
    """Why a case has no verdict. Each is the candidate's, and counts as the wrong answer."""

    CRASH = "crash"
    TIMEOUT = "timeout"
    UNREADABLE = "unreadable"
    MEMORY = "memory"
    PROCESSES = "processes"
    DISK = "disk"
    OUTPUT = "output"
    OVER_BUDGET = "over_budget"
    TRUNCATED = "truncated"
    REFUSED = "refused"
    REJECTED = "rejected"
    TOO_LONG = "too_long"
    PROVIDER_ERROR = "provider_error"  # The provider kept failing on this item's call while it answered others.


class Faulted(Exception):
    """A case, or a call within it, has failed through the candidate's fault."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.fault, self.reason = fault, reason

    def encode(self) -> bytes:
        return f"{self.fault}\n{self.reason}".encode(errors="replace")

    @classmethod
    def decode(cls, payload: bytes) -> "Faulted":
        kind, _, reason = payload.decode(errors="replace").partition("\n")
        return cls(Fault(kind) if kind in tuple(Fault) else Fault.CRASH, reason)


Frame = tuple[int, int, int, bytes]


class OversizedFrame(Exception):
    """The frames that came `before` it are sound."""

    def __init__(self, before: list[Frame]) -> None:
        self.before = before


def frame(kind: Kind, case: int = 0, exchange: int = 0, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, case, exchange, len(payload)) + payload


class Decoder:
    """Cuts a stream of bytes into frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        buffer = self._buffer
        buffer += data
        frames, start = list[Frame](), 0
        while (body := start + _HEADER.size) <= len(buffer):
            kind, case, exchange, size = _HEADER.unpack_from(buffer, start)
            if size > MAX_PAYLOAD:
                del buffer[:start]
                raise OversizedFrame(frames)
            if body + size > len(buffer):
                break
            start = body + size
            frames.append((kind, case, exchange, bytes(buffer[body:start])))
        del buffer[:start]
        return frames
