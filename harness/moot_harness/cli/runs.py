"""The commands that hold runs."""

import time
from pathlib import Path
from typing import Any
lazy import getpass

import click

from moot_harness.bench.folder import Bench
from moot_harness.cli.options import (
    MOMENT,
    NAME,
    PATH,
    Pairs,
    budget_option,
    dry_run_option,
    optional_bench,
    roles_option,
    sandbox_option,
    seeds_option,
    yes_option,
)
from moot_schemas.commands import Command, confirm, emit
from moot_schemas.errors import HarnessFault
from moot_schemas.places import typed
from moot_schemas.units import show_duration, show_moment
lazy from moot_harness.cli.screen import Screen, emit_estimates, emit_feedback, emit_launch, emit_rows
lazy from moot_harness.contests import commands as contest
lazy from moot_harness.runs import agents, commands, trials
lazy from moot_harness.runs.background import close_runs, open_run


@click.command("open", cls=Command)
@optional_bench
@click.option("--entrant", type=NAME, help="Default: your login name.")
@budget_option
@click.option("--deadline", type=MOMENT, help="Like 2027-03-01T18:00+01:00.")
@roles_option
def open_(bench: Path | None, entrant: str | None, budget: float | None, deadline: float | None, roles: Pairs) -> None:
    """Open a run for your own shell, served in the background."""
    if budget and deadline:
        raise click.UsageError("Give --budget or --deadline, not both.")
    try:
        name = entrant or getpass.getuser()
    except OSError:  # as in a container, where the user may have no account
        name = "me"
    found = Bench.at(bench)
    opened = open_run(found, name, Path.cwd(), budget=budget, deadline=deadline, roles=dict(roles))
    left = show_duration(round(opened.deadline - time.time()))
    lines = [
        f"{opened.run} is open for {name}, with {left} left ({opened.attempt}).",
        f"The public items are in {typed(found.public_items)}. In this folder:",
        "  runner new my_judge",
        "  runner submit_candidate --model-dir my_judge --promote",
        "  runner finalize_candidate",
    ]
    document = {"row": opened.row, "run": opened.run, "entrant": name, "deadline": show_moment(opened.deadline)}
    emit(document, lambda: "\n".join(lines))


@click.command(cls=Command)
@optional_bench
@yes_option
def close(bench: Path | None, yes: bool) -> None:
    """End the runs that `open` opened, and any contest, and grade their choices."""
    found = Bench.at(bench)
    confirm(lambda: None if yes else contest.cost_of_closing(found))
    with Screen() as screen:
        rows = [*close_runs(found, screen), *contest.close(found, screen)]
    emit_rows(rows, "No run was open.")


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--entrant", type=NAME, help="The name on the board. An agent has one by default.")
@click.option("--agent", metavar="SCAFFOLD", help="mini-swe-agent, codex, claude-code, opencode, or your own file.")
@click.option("--model", help="The agent's: a table's name in bench.toml, or a maker's name for a model.")
@click.option("--effort", metavar="LEVEL", help="The agent's reasoning effort, like low or high.")
@click.option("--dry-run", is_flag=True, help="Print the agent's exact launch, and start nothing.")
@budget_option
@click.option("--workspace", type=PATH, help="A folder to copy to /workspace.")
@sandbox_option
@seeds_option
@click.option("--parallel", type=click.IntRange(1, 100), default=1, metavar="N", help="Seeds that play at once.")
@roles_option
def run(
    bench: Path,
    command: tuple[str, ...],
    entrant: str | None,
    agent: str | None,
    model: str | None,
    effort: str | None,
    dry_run: bool,
    roles: Pairs,
    **options: Any,
) -> None:
    """Run an entrant in a sandbox, and grade its choice.

    The entrant is an agent, or COMMAND, started in /workspace. With neither, you get a shell there.
    """
    options |= {"roles": dict(roles), "observer": Screen()}
    if agent and model and effort and not command:
        found, chosen = Bench.at(bench), agents.Agent(agent, model, effort)
        if dry_run:
            return emit_launch(agents.plan_of(found, chosen, budget=options["budget"], roles=options["roles"]))
        emit_rows([row := agents.run_agent(found, chosen, entrant, **options)])
        if row.cut_short:
            raise HarnessFault(f"{row.id} is not official, and used no attempt: {'; '.join(row.problems)}.")
    elif agent or model or effort or dry_run:
        raise click.UsageError(
            "An agent, and its --dry-run, take all of --agent, --model and --effort, and no COMMAND."
        )
    elif entrant:
        emit_rows([commands.run(Bench.at(bench), entrant, command, **options)])
    else:
        raise click.UsageError("Give --entrant NAME, or --agent with --model and --effort.")


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.argument("candidates", nargs=-1, required=True, type=PATH, metavar="CANDIDATE...")
@click.option("--public-only", is_flag=True, help="Give public feedback, and publish no row.")
@dry_run_option
@click.option("--entrant", type=NAME, help="Default: each candidate's name.")
@sandbox_option
@seeds_option
@roles_option
def grade(
    bench: Path,
    candidates: tuple[Path, ...],
    public_only: bool,
    dry_run: bool,
    entrant: str | None,
    sandbox: str | None,
    seeds: int,
    roles: Pairs,
) -> None:
    """Submit and finalize each candidate, in a run of its own."""
    found, options = Bench.at(bench), dict[str, Any](roles=dict(roles), sandbox=sandbox, observer=Screen())
    if not (dry_run or public_only):
        return emit_rows(commands.grade(found, candidates, entrant=entrant, seeds=seeds, **options))
    if dry_run:
        runs = 1 if public_only else seeds
        return emit_estimates(
            trials.estimate(found, candidates, seeds=runs, public_only=public_only, roles=dict(roles))
        )
    emit_feedback(trials.score_in_public(found, candidates, **options))


@click.command(cls=Command)
@optional_bench
def resume(bench: Path | None) -> None:
    """Finish whatever a crash interrupted."""
    with Screen() as screen:
        rows = [*commands.resume(found := Bench.at(bench), screen), *contest.finish(found, screen)]
    emit_rows(rows, "No row was left to finish.")
