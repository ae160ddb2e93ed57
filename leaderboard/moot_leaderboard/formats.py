"""The board as a table, Markdown, CSV and JSON."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from textwrap import fill
from typing import Any, NamedTuple

import msgspec

from moot_leaderboard.board import Board
from moot_leaderboard.ranking import Comparison, Standing
from moot_schemas.board import Exam, Row, RowStatus, Usage
from moot_schemas.text import counted, dollars, figure, inert, one_line, table, tally, width

HEADER = ("Rank", "Entrant", "Hidden [95% interval]", "Public", "Gap", "Faults", "Row")
ALIGN = "<<<>>><"
SPENDING = ("Row", "Calls/item", "Tokens/item", "Cost/item", "Models")
SPENDING_ALIGN = "<>>><"
EARLIER = ("Row", "Version", "Hidden score before")
LEGEND = "A rank such as 2-4 spans rows too close to order. Gap is public less hidden."
CSV_HEADER = (
    "row,entrant,status,attempt,rank,rank_low,rank_high,metric,score,ci_low,ci_high,standard_error,"
    "public_score,gap,faults,runs,held,exam,models,calls,input_tokens,output_tokens,cost,version,earlier_scores,"
    "scaffold,agent_model,agent_effort,reason,superseded_by"
)


class Grid(NamedTuple):
    """The `stretchy` column is the one to shorten on a narrow screen."""

    header: tuple[str, ...]
    align: str
    lines: list[list[str]]
    stretchy: int


def gap(row: Row) -> float | None:
    return None if row.score is None or row.public_score is None else row.public_score - row.score


def faults(row: Row) -> Counter[str]:
    return sum((Counter(run.faults) for run in row.runs), Counter())


def with_interval(score: float | None, ci: tuple[float, float] | None) -> str:
    return f"{figure(score)} [{ci[0]:z.3f}, {ci[1]:z.3f}]" if ci else figure(score)


def cells(standing: Standing) -> list[str]:
    row = standing.row
    low, high = standing.rank_range or ("-", "-")
    shown = bool(row.ci and not row.is_withdrawn)
    hidden = with_interval(row.score, row.ci) if shown else row.status.replace("_", " ")
    lead = gap(row) if shown else None
    return [
        f"{low}" if low == high else f"{low}-{high}",
        one_line(row.entrant),
        hidden,
        figure(row.public_score) if shown else "-",
        "-" if lead is None else f"{lead:+z.3f}",
        f"{faults(row).total():,}" if shown else "-",
        one_line(row.id),
    ]


def remarks_on(standing: Standing) -> list[str]:
    """What the cells leave unsaid about a row."""
    row, remarks = standing.row, []
    if row.agent:
        spent = sum((run.agent.usage for run in row.runs if run.agent), Usage())
        effort = f" at {row.agent.effort} effort" if row.agent.effort else ""
        cost = f", {dollars(spent.cost)}" if spent.cost else ""
        remarks.append(
            one_line(f"{row.agent.scaffold} on {row.agent.model}{effort}, {counted(spent.calls, 'call')}{cost}")
        )
    if row.standard_error is not None:
        runs = sum(run.score is not None for run in row.runs)
        remarks.append(f"mean of {runs} runs, {figure(row.score)} ± {row.standard_error:.3f} (standard error)")
        if empty := sum(run.score is not None and not run.candidate for run in row.runs):
            remarks.append(f"{empty} had no candidate")
    if row.regrades:
        remarks.append(f"grades the choices of {one_line(row.regrades)} again")
    if row.is_withdrawn:
        score = f", with a score of {figure(row.score)}" if row.score is not None else ""
        remarks.append(f"{row.status}{score}: {one_line(row.reason or '').rstrip('.')}")
        remarks += [f"superseded by {row.superseded_by}"] * bool(row.superseded_by)
    elif row.status is RowStatus.PROVISIONAL:
        remarks.append("provisional: " + one_line("; ".join(row.problems) or "too few runs"))
    elif row.status is RowStatus.OFFICIAL and standing.rank is None:
        remarks.append(f"attempt {row.attempt}; a later one is ranked")
    return remarks


def models(row: Row) -> str:
    """The judge's first, and each model once."""
    used = sorted(row.models.items(), key=lambda pair: pair[0] != "judge")
    return ", ".join(dict.fromkeys(f"{each.model} ({each.effort})" if each.effort else each.model for _, each in used))


class Spent(NamedTuple):
    """On one hidden item. None is unknown."""

    calls: float
    tokens: float | None
    cost: float | None

    @property
    def cells(self) -> list[str]:
        return [f"{self.calls:.3g}", "unknown" if self.tokens is None else f"{self.tokens:,.0f}", dollars(self.cost)]


def per_item(exam: Exam, row: Row) -> Spent:
    items, used = exam.items * max(sum(run.score is not None for run in row.runs), 1), row.usage
    known = used.input_tokens is not None and used.output_tokens is not None
    tokens = ((used.input_tokens or 0) + (used.output_tokens or 0)) / items if known else None
    return Spent(used.calls / items, tokens, used.cost and used.cost / items)


def facts(board: Board, standing: Standing) -> dict[str, str]:
    """A scored row's figures, by name. A metric is the mean over the runs that have it."""
    row, exam, others = standing.row, board.exams[standing.row.exam], dict[str, list[float]]()
    for name, value in (each for run in row.runs for each in run.metrics.items()):
        if name != exam.metric and value is not None:
            others.setdefault(name.replace("_", " "), []).append(value)
    found = {"Status": str(row.status), "Rank": cells(standing)[0], f"Hidden {exam.metric}": figure(row.score)}
    found |= {"Version of the exam": str(exam.version)} if len(board.exams) > 1 else {}
    if row.ci:
        found |= {"95% interval": " to ".join(map(figure, row.ci)), "Public": figure(row.public_score)}
        found |= {name: figure(sum(values) / len(values)) for name, values in others.items()}
        found["Faults"] = f"{faults(row).total():,}"
    return found | dict(zip(SPENDING[1:], [*per_item(exam, row).cells, models(row)], strict=True) if row.models else ())


def _title(exam: Exam) -> str:
    version = f" (version {exam.version})" if exam.amendment else ""
    better = " (lower is better)" if exam.shaped().lower_is_better else ""
    size = counted(exam.items, "hidden item")
    return one_line(f"{exam.task}: {exam.metric}{better} on {size}, exam {exam.digest[:19]}{version}")


def amendment_text(exam: Exam) -> str:
    if not (change := exam.amendment):
        return f"Version {exam.version} is the exam as it was made."
    sides = [
        f"{side} items: {tally(counts)}"
        for side, counts in (("hidden", change.hidden), ("public", change.public))
        if counts
    ]
    back = f"back to version {change.reverts_to}; " if change.reverts_to else ""
    return one_line(f"Version {exam.version} ({back}{'; '.join(sides) or 'no item changed'}): {change.reason}", 1000)


def _parts(board: Board, standings: list[Standing]) -> Iterator[str | Grid | list[str]]:
    """Headings, tables and lists of remarks, with all text on one line. An old version shows while it has rows."""
    for exam in reversed(board.exams.values()):
        mine = [standing for standing in standings if standing.row.exam == exam.digest]
        rows = [standing.row for standing in mine]
        if not rows and exam is not board.exam:
            continue
        yield _title(exam)
        if not rows:
            yield f"No rows {'on this version ' * bool(standings)}yet. `harness open` starts a run."
        yield Grid(HEADER, ALIGN, [cells(each) for each in mine], stretchy=1)
        spent = [
            [row.id, *per_item(exam, row).cells, one_line(models(row))]
            for row in rows
            if row.models and not row.is_withdrawn
        ]
        yield Grid(SPENDING, SPENDING_ALIGN, spent, stretchy=4)
        before = [(row.id, old) for row in rows for old in reversed(row.earlier_scores)]
        lines = [[one_line(row), str(old.version), with_interval(old.score, old.ci)] for row, old in before if old.ci]
        yield Grid(EARLIER, "<><", lines, stretchy=0)
        yield [f"{each.row.id}: {'; '.join(said)}" for each in mine if (said := remarks_on(each))]
    yield [amendment_text(exam) for exam in reversed(board.exams.values()) if exam.amendment]
    if board.retired:
        yield f"The exam was retired on {one_line(board.retired.at[:10])}, and is public."
    if standings:
        yield LEGEND


def as_table(board: Board, standings: list[Standing], columns: int = 80) -> str:
    def drawn(part: str | Grid | list[str]) -> str:
        if not isinstance(part, Grid):
            return "\n".join(fill(line, columns) for line in ([part] if isinstance(part, str) else part))
        widths = [max(map(width, column)) + 2 for column in zip(part.header, *part.lines, strict=True)]
        room = max(columns - sum(widths) + widths[part.stretchy], 12)
        lines = [[one_line(cell, room) if n == part.stretchy else cell for n, cell in enumerate(x)] for x in part.lines]
        return table([part.header, *lines], part.align) if lines else ""

    return "\n\n".join(filter(None, map(drawn, _parts(board, standings))))


def as_markdown(board: Board, standings: list[Standing]) -> str:
    def escaped(text: str) -> str:
        if re.fullmatch(r"[-.\d]+ \[[-.\d]+, [-.\d]+\]", text):  # a score with its interval
            return text
        return re.sub(r"([\\`*_{}\[\]<>()#!|&~$@:]|(?<=www)\.)", r"\\\1", text)

    def drawn(part: str | Grid | list[str]) -> str:
        if not isinstance(part, Grid):
            return escaped(part) if isinstance(part, str) else "\n".join(f"- {escaped(line)}" for line in part)
        rule = [":--" if side == "<" else "--:" for side in part.align]
        lines = [part.header, rule, *([*map(escaped, line)] for line in part.lines)] if part.lines else []
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    return "\n\n".join(filter(None, map(drawn, _parts(board, standings))))


def as_csv(board: Board, standings: list[Standing]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(CSV_HEADER.split(","))
    for standing in standings:
        row = standing.row
        place = (row.id, row.entrant, row.status, row.attempt, standing.rank, *(standing.rank_range or (None, None)))
        score = (board.exams[row.exam].metric, row.score, *(row.ci or (None, None)), row.standard_error)
        rest = (row.public_score, gap(row), faults(row).total(), len(row.runs), row.held, row.exam)
        spent = (models(row), row.usage.calls, row.usage.input_tokens, row.usage.output_tokens, row.usage.cost)
        before = " ".join(f"v{old.version}:{old.score}" for old in row.earlier_scores if old.score is not None)
        line = (
            *place,
            *score,
            *rest,
            *spent,
            board.exams[row.exam].version,
            before,
            *(vars(row.agent).values() if row.agent else [None] * 3),
            row.reason,
            row.superseded_by,
        )
        writer.writerow(inert(one_line(cell)) if isinstance(cell, str) else cell for cell in line)
    return output.getvalue().rstrip("\n")


def as_json(board: Board, standings: list[Standing]) -> dict[str, Any]:
    rows = [{**msgspec.to_builtins(each.row), "rank": each.rank, "rank_range": each.rank_range} for each in standings]
    return {"exams": msgspec.to_builtins(list(board.exams.values())), "rows": rows}


def comparison_text(board: Board, comparison: Comparison) -> str:
    rows = [board.rows[row] for row in comparison.rows]
    low, high = comparison.ci
    p = "p < 0.0001" if comparison.p < 0.0001 else f"p = {comparison.p:.2g}"
    winner = comparison.better and board.rows[comparison.better]
    return "\n".join(
        [
            table([(one_line(row.id), one_line(row.entrant, 48), figure(row.score)) for row in rows], "<<>"),
            f"Paired difference in {comparison.metric}: {comparison.difference:+.3f} [{low:+.3f}, {high:+.3f}], {p}",
            f"{one_line(winner.entrant)} ({winner.id}) is better." if winner else "They cannot be told apart.",
        ]
    )
