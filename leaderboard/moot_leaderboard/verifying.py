"""`leaderboard verify`: what a stranger can check from a board alone. The code follows `CHECKS`."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from moot_leaderboard import rules
from moot_leaderboard.board import Board
from moot_leaderboard.envelopes import Key, read_file
from moot_leaderboard.log import KEY, TABLE, attached, board_folder, catch_up, entry_name
from moot_leaderboard.ranking import table_file
from moot_leaderboard.retired import RetiredExam
from moot_schemas.board import Row, RowStatus
from moot_schemas.errors import Refused
from moot_schemas.text import one_line, some

CHECKS = {
    "key": "The board is signed with the key that you hold",
    "log": "Every entry is signed, in its place in the chain, and about an exam committed to earlier",
    "files": "The board holds the files that the log attaches, and no other entry or file",
    "table": "table.json is what the log gives",
    "since": "Nothing in the earlier copy was removed or rewritten",
    "selection": "Each graded candidate is what the rules select from the published history",
    "deadlines": "The choices are in order, and none is later than its deadline",
    "batches": "Each batch has a row or shows as pending, and each row is the mean of its declared runs",
    "effort": "Each official agent sent the effort that it declared",
    "commitment": "The retired exam and its salt give the digest that the log committed to",
    "scores": "Every score comes out again from the published verdicts",
}
_ROW_RULES: dict[str, Callable[[Board, Row], Iterable[str]]] = {
    "selection": rules.selection,
    "deadlines": rules.deadlines,
    "batches": rules.batch,
    "effort": rules.effort,
}
NOT_PROVED = (
    "A signature shows who wrote an entry, not that it is true. The operator keeps the clock, the labels and the "
    "record of requests, and could have left a request out, shown someone the exam, or tried a candidate in private."
)
NOT_THE_PAGES = "A site's pages are not signed. Hold them against the table that `leaderboard verify` prints."


@dataclass
class Verification:
    """`problems` has a list for each check that was made. Those of rows since invalidated are `owned`, and pass."""

    board: Board = field(default_factory=Board)
    key: str | None = None
    problems: dict[str, list[str]] = field(default_factory=dict)
    owned: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not any(self.problems.values())

    @property
    def limits(self) -> list[str]:
        missing = {
            "key": "Without --key, anyone could have made this board with a key of their own.",
            "since": "Without --since and an earlier copy, the log could be cut short, or rewritten by the operator.",
            "scores": "Until the exam is retired, a score cannot be worked out again.",
        }
        unchecked = [text for name, text in missing.items() if name not in self.problems]
        return [NOT_PROVED, *unchecked, "Intervals, public scores and costs are taken as given.", NOT_THE_PAGES]

    @contextmanager
    def checking(self, name: str) -> Iterator[list[str]]:
        found = self.problems.setdefault(name, [])
        try:
            yield found
        except Refused as refusal:
            found.append(str(refusal))

    def about(self, check: str, number: int | None, row: str, found: Iterable[str]) -> None:
        invalidated = self.board.rows[row].status is RowStatus.INVALIDATED
        where = f"{row} ({entry_name(number)})" if number else row
        (self.owned if invalidated else self.problems[check]).extend(one_line(f"{where}: {x}.") for x in found)


def verify(path: Path, key: Path | str | None = None, since: Path | None = None) -> Verification:
    """`key` is the operator's file or its digest, from a source that you trust, and `since` an earlier copy."""
    folder, found = board_folder(path), Verification()
    pinned, earlier, board = (
        None if key is None else _pinned(key),
        since and _signed(board_folder(since), Board()),
        found.board,
    )
    if key and Path(key).resolve() == (folder / KEY).resolve():
        pinned = None
        found.notes.append(
            "--key names the board's own copy of the key, which proves nothing. Ask the operator for it."
        )
    with found.checking("log"):
        own = Key.read(folder / KEY)
        found.key = own.id
        if pinned:
            found.problems["key"] = [f"{folder / KEY} is not {key}. Someone else signed it."] * (pinned != own.id)
        _signed(folder, board)
    if found.problems["log"]:
        return found
    with found.checking("files") as problems:
        problems += _strays(folder, board, own)
        for name in board.files:
            attached(board, folder, name)
    with found.checking("table") as problems:
        if read_file(folder / TABLE) != table_file(board):
            problems.append(f"{folder / TABLE} does not fit the log, which ends at {entry_name(len(board.entries))}.")
    if earlier:
        found.problems["since"] = [*_lost(folder, found, *earlier)]

    found.problems |= {name: [] for name in _ROW_RULES}
    published: dict[str, Row] = {}
    for number, row in _publications(board):
        if before := published.get(row.id):
            if not rules.unchanged_by_rescoring(before, row):
                found.about("batches", number, row.id, ["scoring it again changed more than its scores"])
            found.about("batches", number, row.id, rules.batch(board, row))
        else:
            for name, rule in _ROW_RULES.items():
                found.about(name, number, row.id, rule(board, row))
        published[row.id] = row
    for status, text in ((RowStatus.PENDING, "Pending"), (RowStatus.LEGACY, "Legacy, and so not ranked")):
        if rows := [row.id for row in board.rows.values() if row.status is status]:
            found.notes.append(f"{text}: {some(rows, 20)}.")

    if board.retired:
        with found.checking("commitment"):
            exams = {digest: RetiredExam(board, folder, exam) for digest, exam in board.exams.items()}
            found.problems["scores"] = []
            for number, row in _publications(board):
                found.about("scores", number, row.id, exams[row.exam].scores(row))
    return found


def _pinned(key: Path | str) -> str:
    if digest := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", str(key).strip().lower()):
        return f"sha256:{digest[1]}"
    if not Path(key).is_file():
        raise Refused(f"--key takes the operator's key.pem or its whole digest, and there is no file {str(key)!r}.")
    return Key.read(Path(key)).id


def _signed(folder: Path, board: Board) -> tuple[Board, Key]:
    catch_up(board, folder, key := Key.read(folder / KEY), every_signature=True)
    return board, key


def _publications(board: Board) -> Iterator[tuple[int, Row]]:
    return ((entry.number, each.row) for entry in board.entries if (each := entry.publication or entry.rescoring))


def covered(board: Board) -> list[str]:
    """The files that make up a board."""
    return [KEY, TABLE, *(entry_name(entry.number) for entry in board.entries), *board.files]


def _strays(folder: Path, board: Board, key: Key) -> Iterator[str]:
    """Beside log/ and files/ a host may keep what it likes, and hidden files are a file manager's or git's."""
    if read_file(folder / KEY) != key.pem:
        yield f"{folder / KEY} has been written anew."
    held = {path.relative_to(folder).as_posix() for part in ("log", "files") for path in (folder / part).rglob("*")}
    for name in sorted(held - {*covered(board)}):
        if "/." not in name and not name.endswith(("/Thumbs.db", "/desktop.ini")) and not (folder / name).is_dir():
            yield f"{one_line(str(folder / name))} is in no entry of the log."


def _lost(folder: Path, found: Verification, earlier: Board, key: Key) -> Iterator[str]:
    if key.id != found.key:
        yield "The earlier copy has another key. This board was signed anew, or is another benchmark's."
        return
    for number, digest in enumerate(earlier.digests, 1):
        if number > len(found.board.digests):
            yield f"{folder / entry_name(number)} is gone: the log was cut short, or is the older of the two."
            return
        if digest != found.board.digests[number - 1]:
            yield f"{folder / entry_name(number)} is not what it was in the earlier copy."
            return
