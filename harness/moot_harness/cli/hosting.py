"""The commands that host a contest."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from moot_harness.bench.folder import Bench
from moot_harness.cli import options
from moot_harness.cli.options import DURATION, MOMENT, NAME, PATH, Pairs, layout_of, optional_bench
from moot_schemas.commands import Command, emit
from moot_schemas.places import typed
from moot_schemas.text import counted, one_line, table
lazy from moot_harness.board import backup as backups
lazy from moot_harness.cli.screen import Screen
lazy from moot_harness.contests import commands, inviting, orders
lazy from moot_harness.contests.entrants import read_entrants


@click.command(cls=Command)
@optional_bench
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs --cert or --behind-proxy.")
@click.option("--port", type=click.IntRange(0, 65535), default=8642, show_default=True, help="0 is any free one.")
@click.option("--cert", "certificate", type=PATH, help="The TLS certificate and its chain, in PEM.")
@click.option("--key", type=PATH, help="Its private key, unless that is in the same file.")
@click.option("--behind-proxy", is_flag=True, help="A proxy in front does the TLS.")
@click.option("--title", default="Leaderboard", show_default=True, help="Of the site.")
@click.option(
    "--at-once", type=click.IntRange(min=1), metavar="N", help="Candidates scored at once. Default: adaptive."
)
def serve(bench: Path | None, title: str, at_once: int | None, **address: Any) -> None:
    """Serve the invited entrants' runs, and the live board."""
    found = Bench.at(bench)
    if address["key"] and not address["certificate"]:
        raise click.UsageError("--key goes with --cert.")

    def ready(url: str) -> None:
        emit(
            {"url": url},
            lambda: f"Serving {url}\nTo let someone enter: harness invite {typed(found.root)} --entrant NAME",
        )

    commands.serve(found, commands.Address(**address), title=title, at_once=at_once, ready=ready)


@click.command(cls=Command)
@optional_bench
@click.option("--entrant", "entrants", type=NAME, multiple=True)
@click.option("--from", "source", type=PATH, help="A table with a column entrant or team.")
@click.option("--budget", type=DURATION, help="Like 14d. Default: until the last deadline so far, else bench.toml's.")
@click.option("--deadline", type=MOMENT, help="Like 2027-03-01T18:00+01:00.")
@click.option("--out", type=PATH, help="Write the invitations to this new CSV file, which then show only with --json.")
@options.columns_option
@options.encoding_option
@options.sheet_option
@options.roles_option
def invite(
    bench: Path | None,
    entrants: tuple[str, ...],
    source: Path | None,
    budget: float | None,
    deadline: float | None,
    out: Path | None,
    roles: Pairs,
    **described: Any,
) -> None:
    """Open a run for each remote entrant, and print its token. The time starts now."""
    if (budget and deadline) or not (entrants or source):
        raise click.UsageError("Give --entrant or --from, and not both of --budget and --deadline.")
    names = read_entrants(source, layout_of(described), entrants) if source else list(entrants)
    found = Bench.at(bench)

    invitations: list[inviting.Invitation] = []

    def print_when_complete(latest: inviting.Invitation) -> None:
        """Print within `invite`, which afterwards records that the tokens were delivered."""
        invitations.append(latest)
        if len(invitations) < len(names):
            return
        documents = [asdict(invitation) for invitation in invitations]
        single_document = documents[0] if len(documents) == 1 else {}
        text = partial(_format_invitations, invitations, out, as_table=bool(source) or len(names) > 1)
        emit({**single_document, "invitations": documents}, text)

    with Screen() as screen:
        inviting.invite(
            found,
            names,
            budget=budget,
            deadline=deadline,
            roles=dict(roles),
            observer=screen,
            made=print_when_complete,
            out=out,
        )


def _format_invitations(invitations: list[inviting.Invitation], sheet: Path | None, *, as_table: bool) -> str:
    first = invitations[0]
    if len(invitations) > 1:
        heading = f"{counted(len(invitations), 'run')} are open until {first.deadline[:19]}Z."
    else:
        heading = f"{first.run} is open for {first.entrant} until {first.deadline[:19]}Z."
    if sheet:
        tokens = f"The tokens are in {typed(sheet)}, and nowhere else."
    elif as_table:
        rows = [(invitation.run, one_line(invitation.entrant), invitation.token) for invitation in invitations]
        tokens = table([("Run", "Entrant", "Token"), *rows], "<<<")
    else:
        tokens = f"  export RUNNER_URL=<the server's address> RUNNER_TOKEN={first.token}"
    if not sheet:
        heading += " No token is shown again."
    return f"{heading}\n{tokens}\nSend each the server's address, its token, and the board's key: {first.key}"


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.argument("run")
@click.option("--reissue", is_flag=True, help="Print a new token for the same run.")
def revoke(bench: Path, run: str, reissue: bool) -> None:
    """Make a run's token useless. What it has chosen stands."""
    token = orders.revoke(Bench.at(bench), run, reissue=reissue)
    emit({"run": run, "token": token}, lambda: f"The token of {run} is revoked." + f" Its new one is {token}" * reissue)


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--by", type=DURATION, help="Like 2h.")
@click.option("--deadline", type=MOMENT, help="Like 2027-03-01T18:00+01:00.")
@click.option("--reason", required=True, help="It is published.")
def extend(bench: Path, runs: tuple[str, ...], by: float | None, deadline: float | None, reason: str) -> None:
    """Give remote runs more time, by default all that are open. The public log says so."""
    if bool(by) == bool(deadline):
        raise click.UsageError("Give --by or --deadline.")
    done = orders.extend(Bench.at(bench), reason, runs, by=by, deadline=deadline)
    last = max(done.deadlines.values())[:19]
    emit(asdict(done), lambda: f"Extended {counted(len(done.deadlines), 'run')}. The last of them ends at {last}Z.")


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.option("--out", type=PATH, required=True, help="A new folder.")
def backup(bench: Path, out: Path) -> None:
    """Copy a benchmark, even while it is served. The copy is a benchmark too."""
    with Screen() as screen:
        entries = backups.backup(Bench.at(bench), out, screen.progress)
    said = f"Copied the benchmark to {typed(out)}, up to entry {entries:,} of its log. It holds the labels and the key."
    emit({"out": str(out), "entries": entries}, lambda: said)
