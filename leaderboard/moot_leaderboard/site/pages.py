"""Writes the site: the table, a page for each row, the comparison, the transparency page, and the board itself."""

import json
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np

from moot_leaderboard import findings, formats
from moot_leaderboard.board import Board
from moot_leaderboard.log import AS_THEY_ARE, ATTRIBUTES, attached, board_folder, entry_name, transcripts_name
from moot_leaderboard.ranking import Standing, differences, standings
from moot_leaderboard.site import charts, story
from moot_leaderboard.verifying import CHECKS, Verification, covered, verify
from moot_schemas import text, units
from moot_schemas.api import Transcript
from moot_schemas.board import Row
from moot_schemas.errors import Refused
from moot_schemas.places import SITE_MARK

_HERE = Path(__file__).parent


def write_site(path: Path, out: Path, title: str = "Leaderboard") -> Verification:
    """A board that breaks a rule gets a site that says so. One that is damaged gets none."""
    folder, found = board_folder(path), verify(path)
    for problem in (problem for name in ("log", "files", "table") for problem in found.problems.get(name, [])):
        raise Refused(problem)
    before = _written_before(out, folder, found.board)
    files = dict(_pages(found, folder, title)) | {ATTRIBUTES: AS_THEY_ARE}
    copies = {path.name: path for path in (_HERE / "static").iterdir()}
    copies |= {f"board/{name}": folder / name for name in covered(found.board)}
    names = {*files, *copies}
    for place in {(out / name).parent for name in names}:
        place.mkdir(parents=True, exist_ok=True)
    (out / SITE_MARK).write_text(json.dumps({"version": 1, "head": found.board.head, "files": sorted(names | before)}))
    for name, content in files.items():
        (out / name).write_text(content, "utf-8")
    for name, source in copies.items():
        shutil.copyfile(source, out / name)
    with zipfile.ZipFile(out / "board.zip", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in covered(found.board):
            archive.write(folder / name, f"board/{name}")
    for stale in (path for path in out.rglob("*") if path.relative_to(out).as_posix() in before - names):
        stale.unlink()
    return found


def _written_before(out: Path, folder: Path, board: Board) -> set[str]:
    if out.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(out.resolve()):
        raise Refused(f"The site and the board need folders apart, and {out} is not. Choose another with --out.")
    try:
        if (mark := json.loads((out / SITE_MARK).read_bytes()))["head"] not in board.digests:
            raise Refused(f"{out} shows a later board, or another one. To replace it, delete that folder first.")
        return set(mark["files"])
    except FileNotFoundError, ValueError, LookupError, TypeError:
        if out.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
            raise Refused(f"{out} holds files that are not a site's. Choose another folder with --out.") from None
        return set()


def _pages(found: Verification, folder: Path, title: str) -> Iterator[tuple[str, str]]:
    board = found.board
    ranked, lines, about = standings(board), [*story.log_lines(board)], defaultdict[str | None, list[story.Line]](list)
    for line in lines:
        about[line.row].append(line)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    helpers = {"formats": formats, "text": text, "units": units, "story": story, "entry_name": entry_name}
    templates.globals |= {**helpers, "title": title, "board": board, "found": found, "root": ""}

    def page(name: str, **facts: Any) -> str:
        return templates.get_template(f"{name}.html").render(**facts)

    exams = [(exam, [each for each in ranked if each.row.exam == exam.digest]) for exam in board.exams.values()]
    current = [each.row for each in exams[-1][1] if each.rank]
    drawn = [chart(board.exam, current) for chart in (charts.against_public, charts.against_cost) if current]
    yield "index.html", page("index", exams=exams[::-1], charts=drawn, lines=lines)
    yield "compare.html", page("compare", exams=exams[::-1])
    yield "transparency.html", page("transparency", lines=lines, checks=findings.as_json(found, CHECKS)["checks"])
    for each in ranked:
        row, heard = each.row, _transcripts(board, folder, each.row)
        facts = {"standing": each, "row": row, "exam": board.exams[row.exam], "lines": about[row.id], "heard": heard}
        yield f"rows/{row.id}.html", page("row", root="../", **facts)
    for _, mine in exams:
        if scored := [each for each in mine if each.row.ci]:
            yield from _comparisons(board, scored)


def _transcripts(board: Board, folder: Path, row: Row) -> list[Transcript]:
    if (name := transcripts_name(row.id)) not in board.files:
        return []
    try:
        return msgspec.json.Decoder(Transcript).decode_lines(attached(board, folder, name).read_bytes())
    except (ValueError, RecursionError) as error:
        raise Refused(f"{folder / name} is damaged: {error}.") from None


def _comparisons(board: Board, scored: list[Standing]) -> Iterator[tuple[str, str]]:
    """A script for each row, with its tests against those above it. A script loads where a fetch would not."""
    exam, rows = board.exams[scored[0].row.exam], [each.row for each in scored]
    found = differences(board, rows)
    low, high, p, lead = found.tested(exam.shaped())
    tests = np.stack([*(np.round(each, 3) for each in (found.value, low, high)), np.round(p, 6), lead], axis=-1)
    for place, (each, row) in enumerate(zip(scored, rows, strict=True)):
        data = {"id": row.id, "name": text.one_line(row.entrant), "exam": exam.version, "place": place}
        data |= {"facts": formats.facts(board, each), "tests": tests[place, :place].tolist()}
        yield f"rows/{row.id}.js", f"moot.loaded({msgspec.json.encode(data).decode()});\n"
