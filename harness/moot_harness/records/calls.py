"""The record of every model call. It doubles as the cache, the transcript and the bill."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from moot_harness.records.database import Database, SqliteFormat
from moot_schemas.board import EFFORTS, AgentUsage, Usage
from moot_schemas.wire import Fault

Short = Annotated[str, msgspec.Meta(max_length=100)]
Few = Annotated[tuple[Short, ...], msgspec.Meta(max_length=32)]
MAX_MESSAGES = 1000
_SCHEMA = """
CREATE TABLE calls (
    key BLOB NOT NULL, sitting TEXT NOT NULL, case_number INTEGER NOT NULL, role TEXT NOT NULL, served_as TEXT,
    input_tokens INTEGER, output_tokens INTEGER, cost REAL, charged_tokens INTEGER NOT NULL, charged_cost REAL NOT NULL,
    reusable INTEGER NOT NULL, completion BLOB NOT NULL, request BLOB NOT NULL, is_paid INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX by_key ON calls (key);
CREATE INDEX by_case ON calls (sitting, case_number);
"""


def _uncache_empty_replies(database: sqlite3.Connection) -> None:
    """Migrate to version 2. A reply without an answer stays on record, but no call finds it by its key."""
    database.execute("ALTER TABLE calls ADD COLUMN is_paid INTEGER NOT NULL DEFAULT 0")
    database.execute("UPDATE calls SET is_paid = reusable")
    database.create_function("is_unanswered", 1, _is_unanswered_in_version_1)
    database.execute("UPDATE calls SET reusable = 0, key = x'' WHERE is_unanswered(completion)")


def _is_unanswered_in_version_1(stored_completion: bytes) -> bool:
    completion = msgspec.json.decode(stored_completion)
    if completion.get("fault") or completion.get("probabilities"):
        return False
    text = completion.get("text", "")
    try:  # The text of a native call is the provider's whole reply, which shows its finish reason too.
        [choice] = msgspec.json.decode(text)["choices"]
        is_empty = not any(value for name, value in choice["message"].items() if name in ("content", "tool_calls"))
        return is_empty or choice["finish_reason"] in ("abort", "insufficient_system_resource")
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return not text.strip()


CALLS_FORMAT = SqliteFormat(_uncache_empty_replies)
_ROWS_AT_ONCE = 32
# The roles of an agent's own calls: those whose usage the provider gave, and those that ended without it.
AGENT, CUT_OFF = "agent", "cut off"


def agent_sitting(run: str) -> str:
    """Apart from the run's other sittings, which share a budget."""
    return f"agent/{run}"


class Message(msgspec.Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    role: Literal["system", "user", "assistant"]
    content: str


class Request(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What a candidate asks for. The gateway fills in the model's defaults, `number` and `has_default_cap`.

    `native` is an API's name and a request in it, to be sent as it is. The completion's text is then the whole reply.
    """

    role: Short
    messages: Annotated[list[Message], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    stop: Few = ()
    labels: Few = ()
    verdicts: Few = ()
    speaker: Short | None = None
    saw: Annotated[tuple[int, ...], msgspec.Meta(max_length=1000)] = ()
    number: int = 0
    native: tuple[str, dict[str, Any]] | None = None
    has_default_cap: bool = False

    @property
    def prefill(self) -> str:
        return self.messages[-1].content if self.messages[-1].role == "assistant" else ""


class Completion(msgspec.Struct, omit_defaults=True, gc=False):
    """Tokens are totals: cache reads and writes are parts of the input, and thinking of the output. None is unknown.

    `sent` holds the settings as they went to the provider. With a `fault`, `text` says what went wrong.
    """

    text: str = ""
    thinking: str = ""
    cut: bool = False
    probabilities: dict[str, float | None] | None = None
    fault: Fault | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    served_as: str | None = None
    sent: dict[str, Any] = {}
    cache_write_tokens: int = 0
    hour_cache_write_tokens: int = 0

    @property
    def has_answer(self) -> bool:
        return bool(self.probabilities or self.text.strip())

    def ends_within(self, cap: int) -> bool:
        """Return whether the reply would be the same under `cap`."""
        return not self.cut and self.output_tokens is not None and self.output_tokens <= cap


class Line(NamedTuple):
    """One use of a call by one case. Where usage is unknown, the charge is what had been reserved."""

    key: bytes
    sitting: str
    case: int
    role: str
    served_as: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    charged_tokens: int
    charged_cost: float
    reusable: bool
    completion: bytes
    request: bytes
    is_paid: bool  # The provider answered it, and not the cache.


_decode_completion = msgspec.json.Decoder(Completion).decode
_decode_request = msgspec.json.Decoder(Request).decode


class CallRecord:
    """A commit survives the harness being killed. Only a power cut can lose the last few, which are then paid again."""

    def __init__(self, private: Path) -> None:
        self._writer = Database(private / "calls.sqlite", _SCHEMA, CALLS_FORMAT, create=True, synchronous="NORMAL")
        self._writer.query("PRAGMA wal_autocheckpoint = 16000")  # pages; each checkpoint waits for the disk
        self._reader = Database(private / "calls.sqlite", _SCHEMA, CALLS_FORMAT)
        self._thread = ThreadPoolExecutor(1)
        self._pending: list[Line] = []
        self._waiting: list[asyncio.Future[None]] = []
        self._flushing: asyncio.Task[None] | None = None

    def find(self, key: bytes, sitting: str, case: int, cap: int) -> tuple[Completion | None, bool]:
        """Return the stored answer to a call, and whether this case has been charged for it already.

        Calls with different default caps share a key. A reply to another cap is used if it ended within `cap`.
        """
        query = (
            "SELECT completion, sitting = ? AND case_number = ? AS own, request FROM calls "
            "WHERE key = ? AND (reusable OR own) ORDER BY own DESC"
        )
        for stored_completion, is_own, stored_request in self._reader.query(query, sitting, case, key):
            completion = _decode_completion(stored_completion)
            if is_own or completion.ends_within(cap) or _decode_request(stored_request).max_tokens == cap:
                return completion, bool(is_own)
        return None, False

    def find_answered_request(self, run: str, role: str) -> Request | None:
        """Return the latest request of `run` that the model of `role` answered."""
        query = (
            "SELECT request FROM calls WHERE sitting >= ? AND sitting < ? AND role = ? "
            "AND json_extract(CAST(completion AS TEXT), '$.fault') IS NULL ORDER BY rowid DESC LIMIT 1"
        )
        for (request,) in self._writer.query(query, f"{run}/", f"{run}0", role):
            return _decode_request(request)
        return None

    def add(self, line: Line) -> asyncio.Future[None]:
        """Done when the line is committed, with all that came while the last commit was under way."""
        self._pending.append(line)
        self._waiting.append(done := asyncio.get_running_loop().create_future())
        self._flushing = self._flushing or asyncio.create_task(self._flush())
        return done

    def charged(self, run: str) -> tuple[int, float]:
        query = "SELECT total(charged_tokens), total(charged_cost) FROM calls WHERE sitting >= ? AND sitting < ?"
        [(tokens, cost)] = self._writer.query(query, f"{run}/", f"{run}0")
        return int(tokens), cost

    def usage(self, sitting: str) -> dict[str, Usage]:
        """By role."""
        return self._usage("sitting = ?", sitting)

    def size(self) -> int:
        return int(self._writer.query("SELECT coalesce(max(rowid), 0) FROM calls")[0][0])

    def paid_since(self, size: int) -> dict[str, Usage]:
        """By role, the calls outside any run that a provider has answered since the record had that size."""
        return self._usage("rowid > ? AND is_paid AND sitting NOT LIKE 'run-%'", size)

    def _usage(self, where: str, value: object) -> dict[str, Usage]:
        """A sum that lacks any of its parts is unknown."""
        names = ("input_tokens", "output_tokens", "cost")
        sums = ", ".join(f"iif(count({name}) = count(*), sum({name}), NULL)" for name in names)
        query = f"SELECT role, count(*), {sums}, max(served_as) FROM calls WHERE {where} GROUP BY role"
        return {role: Usage(*values) for role, *values in self._writer.query(query, value)}

    def has_calls(self, sitting: str) -> bool:
        return bool(self._writer.query("SELECT 1 FROM calls WHERE sitting = ? LIMIT 1", sitting))

    def calls(self, sitting: str, case: int) -> list[tuple[Request, Completion]]:
        """In the order asked."""
        return sorted(self.answered(sitting, case), key=lambda call: call[0].number)

    def answered(self, sitting: str, case: int) -> list[tuple[Request, Completion]]:
        """In the order answered. Where a case ran again, its later calls replace the earlier ones of that number."""
        query = "SELECT request, completion FROM calls WHERE sitting = ? AND case_number = ? ORDER BY rowid"
        found = [(_decode_request(a), _decode_completion(b)) for a, b in self._writer.query(query, sitting, case)]
        last = {call[0].number: call for call in found}
        return [call for call in found if last[call[0].number] is call]

    def settings_sent(self, sitting: str) -> list[tuple[str, dict[str, Any]]]:
        """By role, each different set that went to a server."""
        sent = "json_extract(CAST(completion AS TEXT), '$.sent')"
        query = f"SELECT DISTINCT role, {sent} AS sent FROM calls WHERE sitting = ? AND sent LIKE '%\"model\":%'"
        return [(role, msgspec.json.decode(each)) for role, each in self._writer.query(query, sitting)]

    def agent_usage(self, run: str) -> AgentUsage:
        effort, sitting = "json_extract(CAST(completion AS TEXT), '$.sent.effort')", agent_sitting(run)
        efforts = Counter[str]()
        for sent, calls in self._writer.query(
            f"SELECT {effort}, count(*) FROM calls WHERE sitting = ? GROUP BY 1", sitting
        ):
            efforts[sent if {*sent.split("+")} <= {*EFFORTS, "unset"} else "another"] += calls
        used = self.usage(sitting)
        return AgentUsage(used.get(AGENT, Usage()), dict(efforts), used.get(CUT_OFF, Usage()).calls)

    def copy_into(self, private: Path) -> None:
        self._reader.copy_into(private)

    async def flushed(self) -> None:
        if self._flushing:
            await asyncio.wait([self._flushing])

    async def close(self) -> None:
        await self.flushed()
        self.shut()

    def shut(self) -> None:
        self._thread.shutdown()
        self._reader.close()
        self._writer.close()

    async def _flush(self) -> None:
        while self._pending:
            lines, waiting, self._pending, self._waiting = self._pending, self._waiting, [], []
            writing = asyncio.get_running_loop().run_in_executor(
                self._thread, self._writer.transact, self._insert, lines
            )
            await asyncio.wait([writing])
            error = writing.exception()
            for done in waiting:
                if not done.cancelled():
                    done.set_exception(error) if error else done.set_result(None)
        self._flushing = None

    @staticmethod
    def _insert(database: sqlite3.Connection, lines: list[Line]) -> None:
        """Many rows to a statement, since each statement has to win the interpreter's lock back from the loop."""
        row = f"({', '.join('?' * len(Line._fields))})"
        for start in range(0, len(lines), _ROWS_AT_ONCE):
            some = lines[start : start + _ROWS_AT_ONCE]
            database.execute(
                f"INSERT INTO calls VALUES {', '.join([row] * len(some))}", [v for line in some for v in line]
            )


@contextmanager
def reading_calls(private: Path) -> Iterator[CallRecord]:
    record = CallRecord(private)
    try:
        yield record
    finally:
        record.shut()
