"""The `leaderboard` command. NumPy is imported only once there is a board to read."""

import gc
import shutil
import sys
from pathlib import Path
lazy from dataclasses import asdict

import click

from moot_schemas import __version__
from moot_schemas.commands import Group, emit
from moot_schemas.places import find_bench, typed
lazy from moot_leaderboard import findings, formats, ranking, verifying
lazy from moot_leaderboard.log import read_board
lazy from moot_leaderboard.site.pages import write_site
lazy from moot_leaderboard.zipped import unzipped

ROWS_SHOWN = 10


class ShowByDefault(Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and args[0] in (*self.commands, "--help", "--version")
        return super().parse_args(ctx, args if named else ["show", *args])


@click.group(cls=ShowByDefault)
@click.version_option(__version__)
def main() -> None:
    """Read a Moot board. PATH is a benchmark, its board folder, a site or board.zip. The default command is show."""
    gc.disable()  # a board is many objects and no cycles


def _on_disk(path: Path | None) -> Path:
    return click.get_current_context().with_resource(unzipped(path or find_bench() or Path.cwd()))


@main.command()
@click.argument("path", required=False, type=click.Path(path_type=Path))
@click.option("--format", "style", type=click.Choice(["table", "markdown", "csv", "json"]), default="table")
def show(path: Path | None, style: str) -> None:
    """Print every row, ranked."""
    board = read_board(_on_disk(path))
    rows = ranking.standings(board)
    texts = {
        "table": lambda: formats.as_table(board, rows, shutil.get_terminal_size().columns),
        "markdown": lambda: formats.as_markdown(board, rows),
        "csv": lambda: formats.as_csv(board, rows),
    }
    click.get_current_context().meta["json"] |= style == "json"
    emit(lambda: formats.as_json(board, rows), lambda: texts[style]())


@main.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("rows", nargs=2, metavar="ROW ROW")
def compare(path: Path, rows: tuple[str, str]) -> None:
    """Test the paired difference between two rows, each named by id or by entrant."""
    board = read_board(_on_disk(path))
    comparison = ranking.compare(board, *rows)
    emit(asdict(comparison), lambda: formats.comparison_text(board, comparison))


@main.command()
@click.argument("path", required=False, type=click.Path(path_type=Path))
@click.option("--key", help="The operator's key.pem or its digest, from a source that you trust.")
@click.option("--since", type=click.Path(path_type=Path), metavar="PATH", help="An earlier copy of the board.")
def verify(path: Path | None, key: str | None, since: Path | None) -> None:
    """Check the signatures, the chain and every row's rules, offline, and print what the log gives.

    It exits with 1 if a check fails.
    """
    found = verifying.verify(_on_disk(path), key, since and _on_disk(since))

    def text() -> str:
        checks = findings.as_text(found, verifying.CHECKS, {"What this does not prove": found.limits * found.ok})
        if not (found.ok and (rows := ranking.standings(found.board))):
            return checks
        rest = f"\nAnd {len(rows) - ROWS_SHOWN:,} more, which `leaderboard show` lists." * (len(rows) > ROWS_SHOWN)
        return f"{formats.as_table(found.board, rows[:ROWS_SHOWN])}{rest}\n\n{checks}"

    emit(findings.as_json(found, verifying.CHECKS) | {"not_proved": found.limits}, text)
    sys.exit(not found.ok)


@main.command()
@click.argument("path", required=False, type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), default="site", show_default=True, help="The folder to write.")
@click.option("--title", default="Leaderboard", show_default=True)
def site(path: Path | None, out: Path, title: str) -> None:
    """Write the board as a static site, which makes no outside request."""
    found = write_site(_on_disk(path), out, title)
    failing = "" if found.ok else " The board fails `leaderboard verify`, and every page says so."
    document = {"out": str(out), "rows": len(found.board.rows), "verified": found.ok}
    emit(document, lambda: f"Wrote the site: open {typed(out / 'index.html')}.{failing}")
