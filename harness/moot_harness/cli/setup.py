"""The commands that come before any run."""

import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from textwrap import fill

import click
lazy import msgspec

from moot_harness.bench.folder import Bench
from moot_harness.cli.options import optional_bench, sandbox_option
from moot_schemas.commands import Command, emit
from moot_schemas.places import typed
from moot_schemas.text import table
lazy from moot_harness.bench.settings import TEMPLATE, read_settings
lazy from moot_harness.cli.screen import Screen
lazy from moot_harness.demo import play
lazy from moot_harness.sandboxes.doctor import examine
lazy from moot_leaderboard import formats
lazy from moot_leaderboard.log import read_board
lazy from moot_leaderboard.ranking import standings
lazy from moot_schemas import api, board, entries, manifest


@click.command(cls=Command)
@optional_bench
@sandbox_option
def doctor(bench: Path | None, sandbox: str | None) -> None:
    """Check that this machine can run sandboxes.

    With BENCH, it tries the Python and the image that bench.toml names.
    """
    findings = examine(read_settings(Bench.at(bench).settings if bench else TEMPLATE, sandbox=sandbox))
    ok = all(finding.ok for finding in findings)
    rows = [("ok" if each.ok else "MISSING", each.name, each.detail) for each in findings]
    emit({"ok": ok, "checks": [asdict(each) for each in findings]}, lambda: table(rows, "<<<"))
    if not ok:
        sys.exit(1)


@click.command(cls=Command)
@optional_bench
@click.option("--model", metavar="NAME", help="Add model judges and a debate, on this Hugging Face model.")
def demo(bench: Path | None, model: str | None) -> None:
    """Play six entrants on a fresh exam, and show the board.

    It needs no key, and without --model no download. BENCH defaults to a new folder, moot-demo.
    """
    folder = bench or play.fresh_folder()
    play.play(folder, Screen(), model)
    play.point_at(folder)
    board = read_board(folder)
    rows = standings(board)
    scripts = Path(sys.executable).parent
    on_path = shutil.which("harness") == str(scripts / "harness") or not (scripts / "activate").exists()
    steps = [
        *([] if on_path else [f". {typed(scripts / 'activate')}"]),
        f"harness open {typed(folder)}",
        "runner new my_judge",
        "runner submit_candidate --model-dir my_judge --promote",
        "runner finalize_candidate",
        "leaderboard",
    ]
    ending = fill(f"The benchmark is kept in {typed(folder)}. To enter a judge of your own:", 80)
    emit(
        {"bench": str(folder), **formats.as_json(board, rows)},
        lambda: "\n".join(["", formats.as_table(board, rows), "", ending, *(f"  {step}" for step in steps)]),
    )


@click.command(cls=Command)
@click.argument("name", type=click.Choice(["manifest", "entry", "row", "status", "report", "transcript"]))
def schema(name: str) -> None:
    """Print the JSON Schema of one of Moot's formats."""
    types_by_name = {
        "manifest": manifest.Manifest,
        "entry": entries.Entry,
        "row": board.Row,
        "status": api.Status,
        "report": api.Report,
        "transcript": api.Transcript,
    }
    document = msgspec.json.schema(types_by_name[name])
    emit(document, lambda: json.dumps(document, indent=2))
