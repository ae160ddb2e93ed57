"""A study's findings: as text, as a page, and as a folder from which they can be worked out again."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import fill
from typing import Any, Literal

import msgspec
import pandas as pd
lazy import jinja2

from moot_leaderboard.figures import Figure, svg
from moot_schemas.board import Usage
from moot_schemas.errors import Refused
from moot_schemas.text import inert, one_line, table

VERDICTS, SCRIPT, PAGE = "verdicts.jsonl", "reproduce.sh", "report.html"
_TABLES = (
    "conclusions",
    "scores",
    "ablations",
    "shifts",
    "costs",
    "pairings",
    "findings",
    "behaviour",
    "judges",
    "trends",
    "scan",
)
_OWN = (VERDICTS, SCRIPT, PAGE, "answers.jsonl", "transcripts.jsonl", *(f"{name}.csv" for name in _TABLES))
_MARK = ".moot-study"  # holds the version of the folder's layout
_VERSION = "1\n"


@dataclass(frozen=True)
class Section:
    """The first of `rows` is the header. The first `names` columns are text, and the others numbers.

    A conclusion comes first on the page, and last on a terminal, which is not shown the details.
    """

    title: str
    text: str = ""
    rows: Sequence[Sequence[str]] = ()
    names: int = 1
    figure: Figure | None = None
    weight: Literal["conclusion", "usual", "detail"] = "usual"


@dataclass(frozen=True)
class Report:
    """`arguments` follow `harness study`, and give these findings again from the verdicts alone.

    `paid` has by role the calls that were made this time, and `set_aside` where an earlier study in the folder went.
    """

    title: str
    sections: list[Section]
    notes: list[str]
    tables: Mapping[str, pd.DataFrame]
    arguments: list[str]
    document: dict[str, Any]
    records: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    paid: Mapping[str, Usage] = field(default_factory=dict)
    set_aside: Path | None = None

    def text(self) -> str:
        def drawn(each: Section) -> str:
            cells = [[one_line(cell, 48) for cell in row] for row in each.rows]
            listing = table(cells, "<" * each.names + ">" * (len(cells[0]) - each.names)) if cells[1:] else ""
            return "\n".join(filter(None, [fill(f"{each.title}. {each.text}".strip(), 100), listing]))

        shown = [each for each in self.sections if each.rows[1:] or (each.text and not each.figure)]
        usual, last = ([drawn(each) for each in shown if each.weight == weight] for weight in ("usual", "conclusion"))
        notes = "\n".join(fill(note, 100, subsequent_indent="  ") for note in self.notes)
        return "\n\n".join(filter(None, [self.title, *usual, notes, *last]))

    def write(self, folder: Path) -> Path | None:
        """Returns where an earlier study in the folder has gone, if there was one."""
        files = {f"{name}.jsonl": msgspec.json.Encoder().encode_lines(rows) for name, rows in self.records.items()}
        for name, frame in self.tables.items():
            safe = frame.map(lambda cell: inert(one_line(cell)) if isinstance(cell, str) else cell)
            files[f"{name}.csv"] = safe.to_csv(index=False, float_format="%.6g").encode()
        command = shlex.join(["harness", "study", *self.arguments, "--verdicts", VERDICTS, "--out", "reproduced"])
        files[SCRIPT] = _SCRIPT.format(command=command, tables=" ".join(self.tables)).encode()
        template = jinja2.Template(Path(__file__).with_name(PAGE).read_text(), autoescape=True)
        shown = [each for each in self.sections if each.rows[1:] or each.text or each.figure]
        shown.sort(key=lambda each: each.weight != "conclusion")
        files[PAGE] = template.render(report=self, sections=shown, svg=svg).encode()
        aside = _set_aside(make(folder), files)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        (folder / SCRIPT).chmod(0o755)
        return aside


def _set_aside(folder: Path, files: Mapping[str, bytes]) -> Path | None:
    """An earlier study that came out otherwise moves to earlier/N, so that nothing is lost."""
    held = [folder / name for name in _OWN if (folder / name).exists()]
    if any(path.read_bytes() != files.get(path.name) for path in held):
        aside = next(path for n in itertools.count(1) if not (path := folder / "earlier" / str(n)).exists())
        aside.mkdir(parents=True)
        for path in held:
            path.rename(aside / path.name)
        return aside
    return None


_SCRIPT = """\
#!/bin/sh
# Works out every table and figure again from the verdicts, into reproduced/, and compares the tables.
set -eu
cd "$(dirname "$0")"
{command}
for table in {tables}; do cmp "$table.csv" "reproduced/$table.csv"; done
echo "Every table came out the same."
"""


def claim(folder: Path, *inputs: Path | None) -> Path:
    """Refuse a folder that is in other use."""
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise Refused(f"{folder} holds files that are not a study's. Choose another folder with --out.")
    for path in (path for path in inputs if path and path.resolve().parent == folder.resolve()):
        raise Refused(f"{path} would be written over. Choose another folder with --out.")
    return folder


def make(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).write_text(_VERSION)
    return folder
