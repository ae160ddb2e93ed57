"""Reads a board's folder: each entry of the log in its place in the chain, and the files that entries attach."""

import hashlib
import os
import re
from pathlib import Path

from moot_leaderboard.board import Board
from moot_leaderboard.envelopes import Key, Sealed
from moot_schemas.errors import Refused

KEY, TABLE = "key.pem", "table.json"
ATTRIBUTES, AS_THEY_ARE = ".gitattributes", "* -text\n"  # on Windows, git would change the ends of lines


def entry_name(number: int) -> str:
    return f"log/{number:06}.json"


def transcripts_name(row: str) -> str:
    return f"files/transcripts/{row}.jsonl"


def exam_name(version: int, part: str) -> str:
    """`part` is a split's name, or a run's for its verdicts."""
    return f"files/exam/{version}/{part}.jsonl"


def board_folder(path: Path) -> Path:
    """`path` is a benchmark, or a copy of its `board` folder."""
    for folder in (path / "board", path):
        if (folder / "log").is_dir():
            return folder
    if re.match("https?:", str(path)):
        raise Refused("A board is read from disk. A site has it as board.zip: download that, and name the file.")
    raise Refused(f"{path} is neither a benchmark nor a copy of its board folder.")


def read_board(path: Path) -> Board:
    catch_up(board := Board(), folder := board_folder(path), Key.read(folder / KEY))
    return board


def catch_up(board: Board, folder: Path, key: Key, *, every_signature: bool = False) -> None:
    """Apply the entries that the folder has gained. Through the chain, the last one's signature covers them all."""
    numbers = [int(name[:-5]) for name in os.listdir(folder / "log") if re.fullmatch(r"[0-9]{6,12}\.json", name)]
    last, before = max(numbers, default=1), None
    for number in range(len(board.entries) + 1, last + 1):
        sealed = Sealed.read(folder / entry_name(number))
        try:
            if every_signature or number == last:
                sealed.check(key)
            entry = sealed.entry()
            if (entry.number, entry.previous) != (number, board.head):
                raise Refused(f"{sealed.path} is out of place: it does not follow the entry before it.")
            try:
                board.refuse_unfit(entry)
            except Refused as refusal:
                raise Refused(f"{sealed.path} breaks the log's rules. {refusal}") from None
        except Refused:
            for each in filter(None, (before, sealed)):  # so as to blame the entry that was changed
                each.check(key)
            raise
        board.apply(entry, sealed.digest)
        before = sealed


def attached(board: Board, folder: Path, name: str) -> Path:
    """The file, once it is known to be what the log says."""
    if not (path := folder / name).is_file() or name not in board.files:
        raise Refused(f"{path} is missing. Get a whole copy of the board.")
    if file_digest(path) != board.files[name]:
        raise Refused(f"{path} is not the file that the log attached.")
    return path


def file_digest(path: Path, salt: bytes = b"") -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, lambda: hashlib.sha256(salt)).hexdigest()
