"""The commands that make a benchmark."""

from pathlib import Path
from typing import Any

import click

from moot_harness.cli import options
from moot_harness.cli.options import DURATION, PATH, Pairs, layout_of
from moot_harness.oracles import ORACLES, TIME_LIMIT
from moot_schemas.commands import Command
from moot_schemas.tasks import TASKS
lazy from moot_harness.cli.exam_reports import emit_built, emit_created
lazy from moot_harness.cli.screen import Screen
lazy from moot_harness.exams import build as building
lazy from moot_harness.exams.create import create


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.option("--task", type=click.Choice(list(TASKS)), required=True)
@click.option(
    "--from", "source", type=PATH, multiple=True, help="A table to split in secret; or text files or folders."
)
@click.option("--public", type=PATH, help="With --hidden: a split that you have made.")
@click.option("--hidden", type=PATH)
@options.columns_option
@options.labels_option
@options.show_option
@options.group_option
@options.classes_options
@click.option(
    "--label-is",
    type=click.Choice(["index-from-0", "index-from-1", "text"]),
    help="For choice: how a label names an option.",
)
@click.option("--window", type=click.IntRange(1), metavar="BYTES", help="Of a passage (1024), or of a prefix (256).")
@click.option("--length", type=click.IntRange(1), metavar="BYTES", help="For completion: of what follows (4).")
@options.share_option
@options.encoding_option
@options.sheet_option
def init(
    bench: Path,
    task: str,
    source: tuple[Path, ...],
    public: Path | None,
    hidden: Path | None,
    public_share: float,
    **described: Any,
) -> None:
    """Make a benchmark from labelled items, or from text."""
    files = list(source) or (public and hidden and (public, hidden))
    if not files or (source and (public or hidden)):
        raise click.UsageError("Give --from FILE, or both --public FILE and --hidden FILE.")
    if described["label_is"] and task != "choice":
        raise click.UsageError("--label-is is for choice. For other tasks, use --label LABEL=VALUE.")
    layout = layout_of(described)
    with Screen() as screen:
        made = create(bench, TASKS[task], files, layout, public_share, screen.progress)
    emit_created(bench, made)


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.option("--oracle", type=click.Choice(ORACLES), required=True, help="How an answer is checked.")
@click.option(
    "--tasks", type=PATH, required=True, help="Questions with tests or a reference, or a folder of ARC tasks."
)
@click.option("--answers", type=PATH, help="Default: the answers in the file of tasks.")
@click.option("--propose", type=click.IntRange(1, 1000), metavar="N", help="Have the proposer write N for each task.")
@click.option("--limit", type=click.IntRange(min=2), metavar="N", help="Use only the first N tasks.")
@click.option("--time-limit", type=DURATION, default=f"{TIME_LIMIT:g}s", show_default=True, help="Of processor time.")
@options.columns_option
@options.labels_option
@options.show_option
@options.group_option
@options.share_option
@options.encoding_option
@options.sheet_option
@options.roles_option
def build(
    bench: Path,
    oracle: str,
    tasks: Path,
    answers: Path | None,
    propose: int | None,
    limit: int | None,
    time_limit: float,
    public_share: float,
    roles: Pairs,
    **described: Any,
) -> None:
    """Make a verify benchmark, with labels from an oracle.

    For --propose, first write BENCH/bench.toml with a [models.proposer] table.
    """
    if answers and propose:
        raise click.UsageError("Give --answers or --propose, not both.")
    more = dict[str, Any](limit=limit, time_limit=time_limit, public_share=public_share, roles=dict(roles))
    with Screen() as screen:
        made = building.build(
            bench, oracle, tasks, answers or propose, layout_of(described), progress=screen.progress, **more
        )
    emit_built(bench, made)


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.option("--tasks", type=click.IntRange(2, 100_000), default=300, show_default=True, help="Each has two programs.")
@options.share_option
def generate(bench: Path, tasks: int, public_share: float) -> None:
    """Make a verify benchmark of fresh programs with planted bugs."""
    with Screen() as screen:
        made = building.generate(bench, tasks, public_share=public_share, progress=screen.progress)
    emit_built(bench, made, generated=True)
