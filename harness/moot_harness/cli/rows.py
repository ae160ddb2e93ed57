"""The commands that check, correct and disclose what is on the board."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from moot_harness.bench.folder import Bench
from moot_harness.cli.options import NAME, PATH, Pairs, optional_bench, roles_option, yes_option
from moot_schemas.commands import Command, confirm, emit
from moot_schemas.places import typed
from moot_schemas.text import counted, figure, some
lazy from moot_harness.board import corrections, disclosing, exporting
lazy from moot_harness.cli.screen import Screen, emit_rows
lazy from moot_harness.runs import auditing, commands, replaying
lazy from moot_leaderboard import findings

bench_argument, row_argument = click.argument("bench", type=PATH), click.argument("row")
_REASON = "It is published, so quote no hidden item."


@click.command(cls=Command)
@optional_bench
def audit(bench: Path | None) -> None:
    """Check the board against the rules and the private records.

    It exits with 1 if a check fails. Patterns that only deserve a look do not.
    """
    with Screen() as screen:
        found = auditing.audit(Bench.at(bench), screen.progress)
    emit(
        findings.as_json(found.verification, auditing.CHECKS) | {"patterns": found.patterns},
        lambda: findings.as_text(found.verification, auditing.CHECKS, {"Worth a look": found.patterns}),
    )
    sys.exit(not found.verification.ok)


@click.command(cls=Command)
@bench_argument
@row_argument
@click.option("--reason", help=_REASON)
@click.option("--superseded-by", metavar="ROW", help="The row that takes its place. It can also be named later.")
def invalidate(bench: Path, row: str, reason: str | None, superseded_by: str | None) -> None:
    """Take a row out of the ranking for good. It stays on the board, with the reason."""
    if reason is None and not superseded_by:
        raise click.UsageError("Give a --reason.")
    emit_rows([corrections.invalidate(Bench.at(bench), row, reason, superseded_by)])


@click.command(cls=Command)
@bench_argument
@row_argument
@click.option("--reason", help="For invalidating ROW, if it still stands. " + _REASON)
@roles_option
def regrade(bench: Path, row: str, reason: str | None, roles: Pairs) -> None:
    """Grade what the rules select from a row's stored history, as its successor."""
    emit_rows([commands.regrade(Bench.at(bench), row, reason, roles=dict(roles), observer=Screen())])


@click.command(cls=Command)
@bench_argument
@click.argument("row", required=False)
@click.option("--entrant", type=NAME, help="With --score, for a result from elsewhere.")
@click.option("--score", type=float)
@click.option("--reason", required=True, help="Where it comes from, and what it lacks. " + _REASON)
def legacy(bench: Path, row: str | None, entrant: str | None, score: float | None, reason: str) -> None:
    """Show a result without full provenance, unranked: ROW, or one from elsewhere."""
    if row and entrant is None and score is None:
        emit_rows([corrections.mark_legacy(Bench.at(bench), row, reason)])
    elif entrant and score is not None and not row:
        emit_rows([corrections.add_legacy(Bench.at(bench), entrant, score, reason)])
    else:
        raise click.UsageError("Give ROW, or else --entrant and --score.")


@click.command(cls=Command)
@bench_argument
@row_argument
def reproduce(bench: Path, row: str) -> None:
    """Replay a row from its stored candidate and recorded calls, spending nothing.

    It exits with 1 if a verdict or the score comes out otherwise.
    """
    runs, lines = replaying.reproduce(Bench.at(bench), row, Screen()), []
    for run in runs:
        changed = f"{len(run.differing):,} of {counted(run.items, 'item')} came out otherwise ({some(run.differing)})"
        lines.append(
            f"{run.run}, on version {run.version}: published {figure(run.published)}, replayed {figure(run.score)}; "
            + (changed if run.differing else f"all {counted(run.items, 'item')} came out the same")
            + f"; {counted(run.calls, 'call')} answered from the record" * bool(run.calls)
            + f"; {counted(run.unrecorded, 'call')} not in it, and not sent" * bool(run.unrecorded)
            + "."
        )
    ok = all(run.ok for run in runs)
    causes = "A candidate that draws on chance or the clock, or a limit of time, can cause that."
    lines.append(f"{row} is reproduced." if ok else f"{row} is NOT reproduced. {causes}")
    emit({"row": row, "ok": ok, "runs": [{**asdict(run), "ok": run.ok} for run in runs]}, lambda: "\n".join(lines))
    sys.exit(not ok)


@click.command(cls=Command)
@bench_argument
@row_argument
@click.option("--out", type=PATH, help="A new folder. Default: the row's id.")
def export(bench: Path, row: str, out: Path | None) -> None:
    """Copy out a row's candidates, workspaces, and verdicts on each hidden item."""
    files = exporting.export(Bench.at(bench), row, folder := out or Path(row))
    head = f"Wrote {typed(folder)}. It holds hidden items and labels, so keep it from entrants."
    emit({"row": row, "out": str(folder), "files": files}, lambda: "\n  ".join([head, *files]))


@click.command(cls=Command)
@bench_argument
@row_argument
@click.option("--items", type=click.IntRange(1, 1000), default=20, show_default=True, help="The split's first ones.")
def disclose(bench: Path, row: str, items: int) -> None:
    """Publish a row's transcripts on the public split, prompts included."""
    shown = disclosing.disclose(Bench.at(bench), row, items)
    emit(
        {"row": row, "items": shown}, lambda: f"Published the transcripts of {row} on {counted(shown, 'public item')}."
    )


@click.command(cls=Command)
@bench_argument
@yes_option
def retire(bench: Path, yes: bool) -> None:
    """End the benchmark: publish the hidden exam, its salt and every verdict."""
    found = Bench.at(bench)
    confirm(lambda: None if yes else "This puts the hidden exam and its labels on the board, for good.")
    with Screen() as screen:
        board = disclosing.retire(found, screen.progress)
    files = [*board.entries[-1].files]
    said = f"The exam is retired, and {counted(len(files), 'file')} are published in {typed(found.board / 'files')}."
    emit({"files": files}, lambda: f"{said}\nAnyone can now work out every score: leaderboard verify {typed(bench)}")
