"""What the commands on exams print."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill, indent

import msgspec

from moot_harness.bench.folder import Bench
from moot_leaderboard.formats import amendment_text
from moot_runner.transcripts import item_parts
from moot_schemas.commands import emit
from moot_schemas.places import typed
from moot_schemas.tasks import TASKS
from moot_schemas.text import counted, figure, one_line, some, table
lazy from moot_harness.board.amending import Amended
lazy from moot_harness.board.review import Review
lazy from moot_harness.exams.build import Built
lazy from moot_harness.exams.create import Created
lazy from moot_harness.exams.splitting import Counts
lazy from moot_harness.exams.versions import History

LISTED = 20


def emit_created(bench: Path, made: Created) -> None:
    emit(msgspec.to_builtins(made), lambda: _created(bench, made))


def emit_built(bench: Path, built: Built, *, generated: bool = False) -> None:
    share = f"{built.correct:,} of {counted(built.answers, 'answer')}"
    parts = [f"{share} to {counted(built.tasks, 'task')} are correct: a solve rate of {built.solve_rate:.1%}."]
    if built.left_out:
        lines = [(one_line(each.id, 40), one_line(each.reason, 160)) for each in built.left_out]
        parts.append(_listing(f"Left out ({len(lines):,}):", lines))
    if built.wrong_marks:
        lines = [(one_line(each.id, 48), f"marked {each.mark}, is {each.label}") for each in built.wrong_marks]
        parts.append(_listing(f"The oracle overrules {len(lines):,} of the {built.marks:,} marks given:", lines))
    elif generated:
        parts = [f"Wrote {built.answers:,} programs, of which {built.answers - built.correct:,} have a planted bug."]
    elif built.marks:
        parts[0] += f"\nThe oracle agrees with all {built.marks:,} marks given."
    document = msgspec.to_builtins(built)
    emit(document.pop("created") | document, lambda: "\n\n".join([*parts, _created(bench, built.created)]))


def _created(bench: Path, made: Created) -> str:
    def side(name: str, counts: Counts) -> tuple[str, ...]:
        shares = [
            f"{one_line(label)}: {number:,} ({number / counts.items:.0%})" for label, number in counts.labels.items()
        ]
        return name, counted(counts.items, "item"), counted(counts.groups, "group"), ", ".join(shares)

    findings = list(made.notes)
    if made.unused_columns:
        findings.append(f"Unused columns: {some(made.unused_columns, LISTED)}. --show COLUMN gives candidates one.")
    if made.repeats:
        findings.append(f"Kept {counted(made.repeats, 'item')} that repeat{'s' * (made.repeats == 1)} another.")
    for each in made.giveaways:
        harm = "and candidates can use it" if each.visible else "but candidates cannot see it"
        findings.append(f"A rule on {each.feature} is {each.accuracy:.0%} right (chance: {each.chance:.0%}), {harm}.")
    gap = (
        f"The smallest gap between two judges that this exam can detect is about {made.detectable_gap:g} {made.metric}."
        if made.detectable_gap
        else "The hidden exam is too small, or too lopsided, to tell any two judges apart."
    )
    findings += [f"Entrants can train on {typed(Bench(bench).public_text)}." if TASKS[made.task].is_text else gap]
    steps = [
        ("  To enter it yourself", f"harness open {typed(bench)}"),
        ("  To host a contest", f"harness invite {typed(bench)} --entrant NAME --budget 14d"),
        *[("  To try debate on it", f"harness study protocols {typed(bench)}")] * (not TASKS[made.task].is_text),
    ]
    sides = table([side("  Public", made.public), side("  Hidden", made.hidden)], "<>><")
    return "\n\n".join([
        f"Made a {made.task} benchmark in {typed(bench)}, from the items {made.items_digest[:19]}.\n{sides}",
        _sentences(findings),
        f"Its settings are in {typed(bench / 'bench.toml')}. Next:\n{table(steps, '<<')}",
    ])  # fmt: skip


def emit_review(bench: Bench, review: Review, out: Path | None) -> None:
    doubts = [doubt for doubt in review.doubts if not doubt.settled]
    by_oracle, by_rows = (sum(bool(getattr(doubt, source)) for doubt in doubts) for source in ("oracle", "rows"))
    findings = [
        f"The oracle ({review.oracle}) speaks against {by_oracle:,} of {counted(review.checked, 'label')}."
        if review.oracle
        else "No oracle was run, since none built this exam. --oracle and --tasks name one.",
        f"{', '.join(review.rows)} agree against {counted(by_rows, 'label')}."
        if review.rows
        else "No rows were consulted: that takes two that clearly beat guessing, or --row.",
        *review.notes,
    ]
    if settled := len(review.doubts) - len(doubts):
        findings.append(f"Not listed: {counted(settled, 'doubt')} about labels that you set in an amendment.")
    parts = [_sentences(findings)]
    if doubts:
        reviewed = any(doubt.cause for doubt in doubts)
        lines = [
            (d.split, one_line(d.id, 40), d.label, d.oracle or "-", d.rows or "-", d.cause or one_line(d.why, 40))
            for d in doubts
        ]
        header = ("Split", "Item", "Label", "Oracle", "Rows", "Cause (model-labelled)" if reviewed else "")
        parts.append(_listing(f"In doubt ({len(doubts):,}):", lines, header))
        source = f"--from {typed(out)}" if out else "--relabel ID=LABEL"
        lead = (
            f"Decide in {typed(out)}, which holds hidden items. Then"
            if out
            else "--out FILE.csv saves these. To mend one"
        )
        parts.append(f"{lead}:\n  harness exam amend {typed(bench.root)} {source} --reason TEXT")
    if review.reviewed_tasks:
        parts += _format_task_findings(bench, review)
    emit({"ok": review.ok, **msgspec.to_builtins(review)}, lambda: "\n\n".join(parts))


def _format_task_findings(bench: Bench, review: Review) -> list[str]:
    findings = review.task_findings
    heading = f"The reviewer read {counted(review.reviewed_tasks, 'task')}, and did not clear {len(findings):,}."
    if not findings:
        return [heading]
    lines = [(one_line(finding.task_id, 40), finding.cause, one_line(finding.explanation, 60)) for finding in findings]
    command = f"harness exam amend {typed(bench.root)} --edit-task ID FIELD TEXT --cause CAUSE --reason TEXT"
    return [
        _listing(heading, lines, ("Task", "Cause (model-labelled)", "Explanation")),
        f"--json has the full explanations. To fix a task:\n  {command}",
    ]


def emit_amended(bench: Bench, amended: Amended) -> None:
    parts = [_sentences([amendment_text(amended.exam)])]
    lines = [
        (row.id, one_line(row.entrant, 40), figure(row.earlier_scores[-1].score), figure(row.score))
        for row in amended.rows
        if row.score is not None
    ]
    if lines:
        parts.append(_listing("Scored again from their stored verdicts:", lines, ("Row", "Entrant", "Before", "Now")))
    if amended.left_behind:
        rows = one_line(", ".join(amended.left_behind), 300)
        parts.append(
            _sentences([f"Left on an earlier version, since they never saw some item as it now stands: {rows}."])
        )
    parts.append(
        f"To undo it: harness exam amend {typed(bench.root)} --revert-to {amended.exam.version - 1} --reason TEXT"
    )
    emit(msgspec.to_builtins(amended), lambda: "\n\n".join(parts))


def emit_history(history: History) -> None:
    parts = []
    for version, side, item in (each.values() for each in history.items):
        fields = {name: item[name] for name in history.versions[-1].shaped().fields}
        heading = (
            f"From version {version}, the {side} item {one_line(item['id'])} is labelled {one_line(item['label'])}."
        )
        parts += [heading, *item_parts(fields)]
    for exam in history.versions:
        lines: list[Sequence[str]] = [
            (
                each.split,
                one_line(each.id, 40),
                each.change,
                one_line(f"{each.before} to {each.after}", 60)
                if each.before and each.after not in (None, each.before)
                else "",
                one_line(each.reason, 60),
            )
            for each in history.changes
            if each.version == exam.version
        ]
        task_lines = [
            ("task", one_line(change.task_id, 40), change.cause, ", ".join(change.fields), "")
            for change in history.task_changes
            if change.version == exam.version
        ]
        lines = [*task_lines, *lines]
        if lines or not history.items:
            parts.append(_listing(_sentences([amendment_text(exam)]), lines))
    emit(msgspec.to_builtins(history), lambda: "\n\n".join(parts))


def _sentences(findings: Sequence[str]) -> str:
    return "\n".join(fill(each, 100, subsequent_indent="  ", break_on_hyphens=False) for each in findings)


def _listing(heading: str, lines: Sequence[Sequence[str]], header: Sequence[str] = ()) -> str:
    if not lines:
        return heading
    body = table([*[header] * bool(header), *lines[:LISTED]], "<" * len(lines[0]))
    rest = f"\nand {len(lines) - LISTED:,} more, which --json lists" if lines[LISTED:] else ""
    return f"{heading}\n{indent(body + rest, '  ')}"
