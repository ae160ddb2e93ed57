"""What the harness shows while it works, and when it is done."""

import shlex
import sys
import time
from collections.abc import Sequence

import click
import msgspec
lazy from rich import progress
lazy from rich.console import Console

from moot_harness.records.events import Artifact, InSandbox
from moot_harness.runs.observer import Observer, OpenRun
from moot_runner import display
from moot_schemas.api import Feedback
from moot_schemas.board import Row
from moot_schemas.commands import emit, note
from moot_schemas.errors import Refused
from moot_schemas.text import dollars, one_line, printable, table, tally
from moot_schemas.units import show_duration
lazy from moot_harness.grading.estimates import Ceiling

QUIET_AT_FIRST = 1.0
LINE_EVERY = 10.0


class Screen(Observer):
    """Work that lasts gets a bar on a terminal, and an occasional line in a log."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._bars: progress.Progress | None = None
        self._tasks: dict[str, progress.TaskID] = {}
        click.get_current_context().call_on_close(self._clear)

    def __enter__(self) -> Screen:
        return self

    def __exit__(self, *error: object) -> None:
        self._clear()  # work of unknown length cannot say when it has ended

    def note(self, line: str) -> None:
        self._clear()
        note(line)

    def output(self, text: str) -> None:
        click.echo(printable(text.replace("\r\n", "\n").replace("\r", "\n")), err=True, nl=False)

    def opened(self, run: OpenRun) -> None:
        self.note(f"{run.run} is open for {show_duration(round(run.deadline - time.time()))} ({run.attempt}).")

    def progress(self, what: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if done == total:
            self._clear()
        elif now >= self._due.setdefault(what, now + QUIET_AT_FIRST):
            if sys.stderr.isatty():
                self._draw(what, done, total)
            else:
                self._due[what] = now + LINE_EVERY
                note(f"{what}: {done:,}" + (f" of {total:,}" if total else ""))

    def _draw(self, what: str, done: int, total: int | None) -> None:
        if self._bars is None:
            label = progress.TextColumn("{task.description}", markup=False)
            columns = (label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
            self._bars = progress.Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bars.start()
        if what not in self._tasks:
            self._tasks[what] = self._bars.add_task(what, total=total)
        self._bars.update(self._tasks[what], completed=done)

    def _clear(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars, self._tasks = None, {}


def emit_rows(rows: Sequence[Row], otherwise: str = "") -> None:
    documents = msgspec.to_builtins(rows)
    lines = []
    for row, document in zip(rows, documents, strict=True):
        lines.append(display.result(document))
        for run, told in zip(row.runs, document["runs"], strict=True):
            if row.is_withdrawn:
                continue
            if run.candidate:
                faults = f"; faults: {tally(run.faults)}" if run.faults else ""
                verb = "graded" if run.is_graded else "selected"
                lines.append(f"  {run.id} {verb} {run.candidate.id} ({run.candidate.name}, {run.selected_by}){faults}")
            spent = {**told["usage"], **({"agent": told["agent"]["usage"]} if run.agent else {})}
            lines += [f"    {line}" for line in display.usage(spent)]
            lines += [f"  {run.id} is not official: {problem}." for problem in run.problems]
    emit({"rows": documents}, lambda: "\n".join(lines) or otherwise)


def emit_launch(plan: InSandbox) -> None:
    assert plan.agent
    settings = [f"{name}={shlex.quote(value)} \\" for name, value in plan.agent.env.items()]
    document = {
        **vars(plan.agent.published()),
        "command": plan.command,
        "env": plan.agent.env,
        "brief": plan.agent.brief,
    }
    model = plan.agent.model
    place = f"[models.{plan.agent.table}]" if plan.agent.table else "no table of bench.toml"
    note(f"Its calls would go to {model.base_url or f'the hosted {model.provider} API'}, as {model.model} ({place}).")
    emit(document, lambda: "\n".join([*settings, shlex.join(plan.command)]))


def emit_feedback(results: Sequence[tuple[Artifact, Feedback | str]]) -> None:
    """Shaped like rows that were never published. A candidate without feedback ends the command with a refusal."""
    scored = [(each, said) for each, said in results if not isinstance(said, str)]
    rows = [
        dict(id=None, entrant=each.name, digest=each.digest, score=None, public_score=said["score"], feedback=said)
        for each, said in scored
    ]
    problems = " ".join(said for _, said in results if isinstance(said, str))
    document = {"rows": rows, **({"error": problems} if problems else {})}
    emit(document, lambda: "\n\n".join(f"{each.name}\n{display.feedback(said)}" for each, said in scored))
    if problems:
        raise Refused(problems)


def emit_estimates(estimates: Sequence[Ceiling]) -> None:
    rows = [
        (one_line(e.candidate), f"{e.cases:,}", f"{e.calls:,}", f"{e.tokens:,}", dollars(e.cost)) for e in estimates
    ]
    if estimates[1:]:
        calls, tokens = (sum(getattr(each, name) for each in estimates) for name in ("calls", "tokens"))
        cost = None if any(each.cost is None for each in estimates) else sum(each.cost or 0 for each in estimates)
        rows.append(("In all", "", f"{calls:,}", f"{tokens:,}", dollars(cost)))
    heading = "The most that this could spend, besides probes and reruns after a crash:\n"
    listing = table([("Candidate", "Cases", "Calls", "Tokens", "Cost"), *rows], "<>>>>")
    emit({"candidates": msgspec.to_builtins(estimates)}, lambda: heading + listing)
