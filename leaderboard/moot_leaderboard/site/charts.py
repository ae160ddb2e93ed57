"""The site's two figures, of one exam's ranked rows."""

import math
from dataclasses import dataclass
from typing import Any

from moot_leaderboard import figures
from moot_leaderboard.formats import gap, per_item
from moot_schemas.board import Exam, Row
from moot_schemas.text import figure, one_line, sentence

MOST_NAMES = 8


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: str | None


def frontier(points: list[tuple[float, float]]) -> list[int]:
    """Of points (cost, merit), those that no other matches for less or beats for the same, cheapest first."""
    kept, best = [], -math.inf
    for number in sorted(range(len(points)), key=lambda n: (points[n][0], -points[n][1])):
        if points[number][1] > best:
            kept.append(number)
            best = points[number][1]
    return kept


def against_cost(exam: Exam, rows: list[Row]) -> Chart:
    """In dollars, unless more rows have a known number of tokens."""
    title, spent = "Score against cost", [per_item(exam, row) for row in rows]
    in_dollars = any(each.cost for each in spent) and all(x.cost is not None or x.tokens is None for x in spent)
    costs = [each.cost and 1000 * each.cost if in_dollars else each.tokens for each in spent]
    known = [(row, cost) for row, cost in zip(rows, costs, strict=True) if cost is not None]
    if not any(costs):
        return Chart(title, "No ranked row has spent anything on a model, as far as is known.", None)
    sign = exam.shaped().sign
    best = frontier([(cost, sign * (row.score or 0)) for row, cost in known])
    points = [
        _point(row, cost, n in best[-MOST_NAMES:] or len(known) <= MOST_NAMES) for n, (row, cost) in enumerate(known)
    ]
    unit = "Dollars for 1,000 items" if in_dollars else "Tokens for an item"
    drawn = figures.scatter(
        points, "x", "score", (unit, exam.metric), [figures.steps([points[n] for n in best], "x", "score")]
    )
    names = ", ".join(one_line(known[n][0].entrant, 40) for n in best)
    unknown = f" Left out for an unknown cost: {len(rows) - len(known)}." * (len(known) < len(rows))
    return Chart(
        title, f"On the frontier, where nothing cheaper scores as well: {sentence(names)}{unknown}", figures.svg(drawn)
    )


def against_public(exam: Exam, rows: list[Row]) -> Chart:
    title, known = "Public against hidden", [row for row in rows if row.public_score is not None]
    if not known:
        return Chart(title, "No ranked row has a public score.", None)
    named = {row.id for row in sorted(known, key=lambda row: -abs(gap(row) or 0))[:MOST_NAMES]}
    points = [_point(row, row.public_score or 0, row.id in named) for row in known]
    ends = [each[axis] for each in points for axis in ("x", "score")]
    titles = (f"Public {exam.metric}", f"Hidden {exam.metric}")
    drawn = figures.scatter(
        points, "x", "score", titles, [figures.diagonal(min(ends) - 0.02, max(ends) + 0.02, "x", "score")], zero=False
    )
    side = "above" if exam.shaped().lower_is_better else "below"
    return Chart(title, f"A row far {side} the line did better on the items that it could see.", figures.svg(drawn))


def _point(row: Row, x: float, named: bool) -> dict[str, Any]:
    low, high = row.ci or (None, None)
    place = {"x": x, "score": row.score, "score_low": low, "score_high": high}
    return place | {"name": one_line(row.entrant, 24) * named, "about": f"{one_line(row.entrant)}: {figure(row.score)}"}
