"""The commands that use a candidate without making a row."""

from pathlib import Path
from typing import Any

import click
lazy import msgspec

from moot_harness.bench.folder import Bench
from moot_harness.cli.options import (
    PATH,
    Pairs,
    columns_option,
    encoding_option,
    layout_of,
    prompts_option,
    roles_option,
    sheet_option,
)
from moot_schemas.commands import Command, emit
from moot_schemas.places import typed
from moot_schemas.text import counted, tally
lazy from moot_harness.cli.screen import Screen
lazy from moot_harness.runs import trials
lazy from moot_runner import display, transcripts


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.argument("candidate", type=PATH)
@click.argument("file", type=PATH)
@click.option("--out", type=PATH, help="A folder. Default: one named after FILE and CANDIDATE.")
@columns_option
@encoding_option
@sheet_option
@roles_option
def judge(bench: Path, candidate: Path, file: Path, out: Path | None, roles: Pairs, **described: Any) -> None:
    """Write a candidate's verdicts on unlabelled items."""
    layout = layout_of(described)
    done = trials.judge(Bench.at(bench), candidate, file, out, layout=layout, roles=dict(roles), observer=Screen())
    document = msgspec.to_builtins(done)
    counts = done.counts | {f"with the fault {name}": number for name, number in done.faults.items()}
    lines = [
        f"Judged {counted(sum(counts.values()), 'item')}: {tally(counts)}.",
        *display.usage(document["usage"]),
        f"Wrote verdicts.jsonl and transcripts.jsonl in {typed(Path(done.out))}.",
    ]
    emit(lambda: {**document, "verdicts": done.verdicts}, lambda: "\n".join(lines))


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.argument("run")
@click.argument("item", required=False)
@click.option("--candidate", metavar="ID", help="Show a public item, as this candidate of the run heard it.")
@prompts_option
def transcript(bench: Path, run: str, item: str | None, candidate: str | None, prompts: bool) -> None:
    """Show one item of any run's exam, call by call.

    RUN is a run's id, or a row's for its first run. ITEM is an id, by default the first.
    """
    found = trials.transcript(Bench.at(bench), run, item, candidate)
    emit(found, lambda: transcripts.show(found, prompts=prompts))
