"""The commands that look at runs, and change nothing."""

import sys
import time
from pathlib import Path
from textwrap import indent

import click
lazy import msgspec
lazy from rich.live import Live
lazy from rich.text import Text

from moot_harness.bench.folder import Bench
from moot_harness.cli.options import PATH, optional_bench
from moot_runner import display
from moot_schemas.commands import Command, emit
from moot_schemas.text import counted, dollars, figure, one_line, printable, table, tally
from moot_schemas.units import show_size
lazy from moot_harness.runs import watching

_PHASES = {
    "waiting": "has not started",
    "closed": "is closed, and its row is being graded",
    "held": "is closed, and is graded once the contest has closed",
    "unserved": "is remote, and waits for `harness serve`",
    "interrupted": "was interrupted, and waits for `harness resume`",
    "published": "is on the board",
}


@click.command(cls=Command)
@optional_bench
@click.argument("run", required=False)
@click.option("--once", is_flag=True, help="Print it once, as happens when the output is not a terminal.")
def watch(bench: Path | None, run: str | None, once: bool) -> None:
    """Follow runs live: time left, jobs, candidates, choice and spend.

    RUN is a run's id or a row's. Default: all that are pending, or else the latest.
    """

    def drawn() -> str:
        return "\n\n".join(map(_drawn, runs)) or "There are no runs yet."

    runs = watching.glance(found := Bench.at(bench), run)
    if sys.stdout.isatty() and not (once or click.get_current_context().meta["json"]):
        with Live(auto_refresh=False, transient=True) as screen:
            while any(each.phase in ("waiting", "open", "closed") for each in runs):
                short = "\n".join(" ".join(_drawn(each).splitlines()[:2]) for each in runs)
                screen.update(
                    Text(printable(drawn() if drawn().count("\n") < screen.console.height else short)), refresh=True
                )
                time.sleep(0.5)
                runs = watching.glance(found, run)
    emit({"runs": msgspec.to_builtins(runs)}, drawn)


def _drawn(run: watching.Glance) -> str:
    lines = [f"Choice: {f'{run.choice.candidate} ({run.choice.by})' if run.choice else 'none yet'}"]
    if run.agent:
        lines += display.usage({"The agent": vars(run.agent.usage)})
        lines += [f"Efforts sent: {tally(run.agent.efforts)}"] if run.agent.efforts else []
    if run.tokens:
        lines.append(f"Its candidates: {counted(run.tokens, 'token')}" + f", {dollars(run.cost)}" * bool(run.cost))
    lines += [f"Not official: {problem}" for problem in run.problems]
    if run.candidates:
        states = {None: "unchecked", True: "valid", False: "invalid"}
        rows = [
            (each.id, one_line(each.name, 28), show_size(each.size), figure(each.public_score), states[each.valid])
            for each in run.candidates[-display.JOBS_SHOWN :]
        ]
        lines += ["", table([("Candidate", "Name", "Size", "Public", "State"), *rows], "<<>><")]
    lines += ["", display.jobs(run.jobs)] if run.jobs else []
    phase = _PHASES.get(run.phase) or f"has {display.time_left(round(run.time_left) or 0.1)}"
    phase += "" if run.score is None else f", at {figure(run.score)}"
    return f"{run.run} of {run.row} ({one_line(run.entrant)}) {phase}\n" + indent("\n".join(lines), "  ")


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.argument("run")
def timeline(bench: Path, run: str) -> None:
    """List what happened in a run, and when.

    RUN is a run's id, or a row's for all of its runs.
    """
    runs = watching.timeline(Bench.at(bench), run)
    parts = [
        f"{name}, from {moments[0].at[:19]}Z\n"
        + table([(f"  {int(each.seconds // 60)}:{each.seconds % 60:04.1f}", each.text) for each in moments], "><")
        if moments
        else f"{name} has not started."
        for name, moments in runs.items()
    ]
    emit({"runs": msgspec.to_builtins(runs)}, lambda: "\n\n".join(parts))
