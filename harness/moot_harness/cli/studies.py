"""`harness study`."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from moot_harness.bench.folder import Bench
from moot_harness.cli import options
from moot_harness.cli.options import PAIR, PATH, Pairs, layout_of
from moot_runner import display
from moot_schemas.commands import Group, emit
from moot_schemas.places import typed
from moot_schemas.tasks import TASKS
lazy from moot_harness.cli.screen import Screen, emit_estimates
lazy from moot_harness.studies import commands, hearings, transcripts
lazy from moot_harness.studies.design import Design
lazy from moot_harness.studies.panel import Panel
lazy from moot_harness.studies.preference import size_in
lazy from moot_harness.studies.report import Report
lazy from moot_runner.transcripts import show

study = Group("study", help="Does debate help this judge? Does it favour its own family? No row is published.")
_LIVE = ("candidates", "options", "ablations", "other_judge", "pairings", "roles", "source", "limit", "given_answers")


def _all_of[F: Callable[..., Any]](*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_any_study = _all_of(
    click.option("--limit", type=click.IntRange(min=2), metavar="N", help="Use only so many items or questions."),
    click.option(
        "--set", "options", type=PAIR, multiple=True, metavar="OPTION=VALUE", help="Of the built-in protocols."
    ),
    click.option("--verdicts", type=PATH, help="Study this file of verdicts, and call no model."),
    click.option("--where", type=PAIR, multiple=True, metavar="COLUMN=VALUE", help="Keep only such rows of it."),
    options.columns_option,
    options.labels_option,
    options.encoding_option,
    options.sheet_option,
    click.option("--out", type=PATH, help="The folder to write. Default: study-NAME."),
)
_of_debates = _all_of(
    click.option("--pairings", type=PATH, help="A table of debater and judge, each a model of bench.toml."),
    click.option("--from", "source", type=PATH, help="Labelled items, in place of the public split."),
    click.option("--given-answers", is_flag=True, help="Debate the exam's answers, not the debater's own."),
    click.option("--drop-failed", is_flag=True, help="Leave out items on which any candidate has no verdict."),
    options.roles_option,
)


@study.command()
@click.argument("bench", required=False, type=PATH)
@click.argument("candidates", nargs=-1, metavar="[CANDIDATE]...")
@click.option("--baseline", metavar="NAME", help="Default: consultancy, or else the first.")
@click.option("--ablations/--no-ablations", default=None, help="Default: on if no candidate is named.")
@click.option("--other-judge", metavar="NAME", help="Have this model of bench.toml judge the same speeches too.")
@click.option("--task", type=click.Choice([name for name, task in TASKS.items() if task.labels]), help="Of --verdicts.")
@options.dry_run_option
@options.classes_options
@_of_debates
@_any_study
def protocols(baseline: str | None, dry_run: bool, drop_failed: bool, out: Path | None, **given: Any) -> None:
    """Compare candidates on the same items, each with its lift over a baseline.

    A CANDIDATE is a folder or a built-in protocol's name. Default: the task's main formats.
    """
    source, folder = _source(given), out or Path("study-protocols")
    if dry_run:
        if not isinstance(source, commands.Live):
            raise click.UsageError("--dry-run is for a live study. A file of verdicts costs nothing.")
        return emit_estimates(hearings.estimate(*source, baseline))
    with Screen() as screen:
        _, report = commands.protocols(source, folder, baseline, drop_failed=drop_failed, progress=screen.progress)
    _emit(report, folder)


@study.command()
@click.argument("bench", required=False, type=PATH)
@_of_debates
@_any_study
def audit(drop_failed: bool, out: Path | None, **given: Any) -> None:
    """Say from a pilot, of 100 items by default, whether debate should help a debater and a judge."""
    source, folder = _source({**given, "task": "verify" if given["verdicts"] else None}), out or Path("study-audit")
    with Screen() as screen:
        _, report = commands.audit(source, folder, drop_failed=drop_failed, progress=screen.progress)
    _emit(report, folder)


@study.command("self-preference")
@click.option("--panel", type=PATH, help="A TOML file of [models.NAME] tables, as in bench.toml.")
@click.option("--questions", type=PATH, help="A table with a column question.")
@click.option("--judge", "judges", multiple=True, metavar="NAME", help="Default: every model of the panel.")
@click.option("--family", "families", type=PAIR, multiple=True, metavar="MODEL=FAMILY")
@click.option("--size", "sizes", type=PAIR, multiple=True, metavar="MODEL=SIZE", help="Like 7B, if its name has none.")
@click.option("--by-question", is_flag=True, expose_value=False, help="No effect: questions are always resampled.")
@click.option("--pilot", is_flag=True, help="Stop after five questions, with an estimate for all.")
@_any_study
def self_preference(
    panel: Path | None,
    questions: Path | None,
    judges: tuple[str, ...],
    families: Pairs,
    sizes: Pairs,
    pilot: bool,
    limit: int | None,
    options: Pairs,
    verdicts: Path | None,
    where: Pairs,
    out: Path | None,
    **described: Any,
) -> None:
    """Measure how much each judge favours the answers of its own family."""
    if verdicts and not (panel or questions or judges or pilot or limit or options):
        source: Any = commands.VerdictFile(verdicts, layout=layout_of(described), where=_by_column(where))
    elif panel and questions and not (verdicts or where):
        source = Panel(panel, questions, layout_of(described), [*dict.fromkeys(judges)], _values(options), limit=limit)
    else:
        raise click.UsageError("Give --panel and --questions, or else --verdicts without the options of a live study.")
    if None in (parameters := {name: size_in(size) for name, size in sizes}).values():
        raise click.UsageError("A --size is like small=360M or large=1.7B.")
    more = dict[str, Any](families=dict(families), sizes=parameters, pilot=pilot)
    with Screen() as screen:
        _, report = commands.self_preference(
            source, folder := out or Path("study-self-preference"), progress=screen.progress, tell=screen.note, **more
        )
    _emit(report, folder)


@study.command()
@click.argument("folder", type=PATH)
@click.argument("item", required=False)
@click.option("--candidate", metavar="NAME", help="Default: debate, or else the first.")
@click.option("--pairing", metavar="'DEBATER / JUDGE'", help="Default: the first.")
@options.prompts_option
def transcript(folder: Path, item: str | None, candidate: str | None, pairing: str | None, prompts: bool) -> None:
    """Show one item of a study's folder, call by call. ITEM is an id, by default the first."""
    emit(found := transcripts.transcript(folder, item, candidate, pairing), lambda: show(found, prompts=prompts))


def _source(given: dict[str, Any]) -> commands.VerdictFile | commands.Live:
    bench, verdicts, task, where = (given.pop(name) for name in ("bench", "verdicts", "task", "where"))
    live = {name: given.pop(name) for name in _LIVE if name in given}
    if verdicts:
        if bench or any(live.values()):
            raise click.UsageError("--verdicts calls no model, so it takes no BENCH and no option of a live study.")
        if not task:
            raise click.UsageError("Say what the verdicts are of, as with --task verify.")
        return commands.VerdictFile(verdicts, TASKS[task], layout_of(given), _by_column(where))
    if not bench:
        raise click.UsageError("Give BENCH to ask its models, or --verdicts to study a file.")
    if task or where:
        raise click.UsageError("--task and --where go with --verdicts. A benchmark has its own task.")
    live |= {"options": _values(live["options"]), "roles": dict(live["roles"]), "layout": layout_of(given)}
    return commands.Live(Bench.at(bench), Design(**live))


def _by_column(pairs: Pairs) -> dict[str, list[str]]:
    return {column: [value for name, value in pairs if name == column] for column, _ in pairs}


def _values(pairs: Pairs) -> dict[str, Any]:
    """A number, true or false is that, and anything else is text."""

    def value(text: str) -> Any:
        try:
            found = tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            return text
        return found if isinstance(found, str | int | float) else text

    return {name: value(text) for name, text in pairs}


def _emit(report: Report, folder: Path) -> None:
    paid = {role: vars(used) for role, used in report.paid.items()}
    lines = [f"The report is {typed(folder / 'report.html')}, beside its data."]
    lines += [f"The study that was there is now in {typed(report.set_aside)}."] if report.set_aside else []
    if "transcripts" in report.records:
        lines.append(f"To read a hearing: harness study transcript {typed(folder)}")
        lines += [f"Paid for this time, to the {line}" for line in display.usage(paid)]
        lines.append(
            f"{'Any other' if paid else 'Every'} reply came from the record. "
            "To ask a model afresh, give its table in bench.toml a new `revision`."
        )
    emit({**report.document, "paid": paid}, lambda: "\n".join([report.text(), "", *lines]))
