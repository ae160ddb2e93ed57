"""`harness study`, as plain functions. Each writes its folder, and returns its frames and its report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pandas as pd

from moot_harness.bench.folder import Bench
from moot_harness.exams.layout import Layout
from moot_harness.progress import Progress, quietly
from moot_harness.records.temporary import create_temporary_directory
from moot_harness.studies import audit as auditing
from moot_harness.studies import preference, report
from moot_harness.studies import protocols as comparing
from moot_harness.studies.design import Design
from moot_harness.studies.hearings import hear
from moot_harness.studies.report import VERDICTS, Report
from moot_harness.studies.summaries.audit import of_audit
from moot_harness.studies.summaries.preference import of_preference
from moot_harness.studies.summaries.protocols import of_protocols
from moot_harness.studies.summaries.sections import Summary
from moot_harness.studies.verdicts import Where, filter_notes, read_preferences, read_verdicts
from moot_schemas.board import Usage
from moot_schemas.errors import HarnessFault
from moot_schemas.tasks import TASKS, Task
lazy from moot_harness.studies.panel import collect

AUDIT_ITEMS = 100


class VerdictFile(NamedTuple):
    """`where` keeps the rows whose columns have these values."""

    path: Path
    task: Task = TASKS["verify"]
    layout: Layout = Layout()
    where: Where = {}


class Live(NamedTuple):
    bench: Bench
    design: Design = Design()


class _Source(NamedTuple):
    task: Task
    verdicts: pd.DataFrame
    notes: Sequence[str] = ()
    records: Mapping[str, Sequence[Any]] = {}
    paid: Mapping[str, Usage] = {}


def protocols(
    source: VerdictFile | Live,
    out: Path,
    baseline: str | None = None,
    *,
    drop_failed: bool = False,
    progress: Progress = quietly,
) -> tuple[comparing.ProtocolStudy, Report]:
    found = _verdicts(source, out, progress, baseline=baseline)
    study = comparing.analyse(found.task, found.verdicts, baseline, drop_failed)
    arguments = ["protocols", "--task", found.task.name, f"--baseline={study.baseline}"]
    arguments += ["--drop-failed"] * drop_failed
    if classes := found.task.classes:
        quoted = ",".join('"{}"'.format(name.replace('"', '""')) for name in classes)
        arguments.append(f"--ratings={classes[0]}-{classes[-1]}" if found.task.ratings else f"--classes={quoted}")
    return study, _write(out, study, of_protocols(study), arguments, found)


def audit(
    source: VerdictFile | Live, out: Path, *, drop_failed: bool = False, progress: Progress = quietly
) -> tuple[auditing.Audit, Report]:
    if isinstance(source, Live):
        formats = (comparing.ALONE, comparing.CONSULTANCY, comparing.DEBATE)
        source = Live(
            source.bench, replace(source.design, candidates=formats, limit=source.design.limit or AUDIT_ITEMS)
        )
    found = _verdicts(source, out, progress, reviewed=True)
    study = auditing.analyse(found.task, found.verdicts, drop_failed)
    return study, _write(out, study, of_audit(study), ["audit", *["--drop-failed"] * drop_failed], found)


def self_preference(
    source: Any,
    out: Path,
    *,
    families: Mapping[str, str] | None = None,
    sizes: Mapping[str, float] | None = None,
    by_question: bool = False,
    pilot: bool = False,
    progress: Progress = quietly,
    tell: Callable[[str], None] = lambda line: None,
) -> tuple[preference.PreferenceStudy, Report]:
    """Study `source`, a `VerdictFile` or a `panel.Panel`. Questions are resampled regardless of `by_question`."""
    if isinstance(source, VerdictFile):
        report.claim(out, source.path)
        read = read_preferences(source.path, source.layout, source.where)
        found = _Source(TASKS["pairwise"], read, filter_notes(source.where))
    else:
        report.claim(out)
        panel = replace(source, families=families or {}, sizes=sizes or {})
        collected = collect(panel, lambda: report.make(out) / ".calls", progress, tell, pilot)
        with _as_file(collected.verdicts) as path:
            read = read_preferences(path, Layout(), {})
        records = {"verdicts": collected.verdicts, "answers": collected.answers}
        found = _Source(TASKS["pairwise"], read, collected.notes, records)
    study = preference.analyse(found.verdicts, families, sizes)
    arguments = ["self-preference"]
    arguments += [f"--family={name}={family}" for name, family in (families or {}).items()]
    arguments += [f"--size={name}={size / 1e6:f}M" for name, size in (sizes or {}).items()]
    return study, _write(out, study, of_preference(study), arguments, found)


def _verdicts(source: VerdictFile | Live, out: Path, progress: Progress, **hearing: Any) -> _Source:
    if isinstance(source, VerdictFile):
        report.claim(out, source.path)
        read = read_verdicts(source.path, source.task, source.layout, source.where)
        return _Source(*read, filter_notes(source.where))
    report.claim(out, source.design.source, source.design.pairings)
    try:
        heard = hear(source.bench, source.design, progress, **hearing)
    except (KeyboardInterrupt, HarnessFault) as error:
        error.add_note("Nothing finished is lost. Run the same command again to go on.")
        raise
    layout = Layout(classes=heard.task.classes, ratings=heard.task.ratings)
    with _as_file(heard.rows) as path:
        read = read_verdicts(path, TASKS[heard.task.name], layout, {})
    return _Source(*read, heard.notes, {"verdicts": heard.rows, "transcripts": heard.transcripts}, heard.paid)


@contextmanager
def _as_file(rows: Sequence[Mapping[str, Any]]) -> Iterator[Path]:
    """Live verdicts are read from a file too, so that a study and its reproduction take one path."""
    with create_temporary_directory() as folder:
        Path(folder, VERDICTS).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        yield Path(folder, VERDICTS)


def _as_understood(verdicts: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for row in verdicts.to_dict("records"):
        if row.pop("has_stance", False):
            row["stance"] = row["stance"] or "unreadable"
        if row.pop("has_second_verdict", False):
            row["second_verdict"] = row["second_verdict"] or "unreadable"
        yield {name: value for name, value in row.items() if value not in (None, "") or name == "verdict"}


def _write(out: Path, study: Any, summary: Summary, arguments: list[str], source: _Source) -> Report:
    title, sections, document = summary
    frames = {each.name: getattr(study, each.name) for each in fields(study) if each.name != "verdicts"}
    tables = {name: frame for name, frame in frames.items() if isinstance(frame, pd.DataFrame) and len(frame)}
    records = source.records or {"verdicts": [*_as_understood(source.verdicts)]}
    notes = [*dict.fromkeys([*source.notes, *study.notes])]
    written = Report(title, sections, notes, tables, arguments, {**document, "notes": notes, "out": str(out)}, records)
    return replace(written, paid=source.paid, set_aside=written.write(out))
