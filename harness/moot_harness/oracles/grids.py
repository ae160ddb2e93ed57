"""Grids of digits, as in ARC: how a puzzle is put, and the grid that an answer gives."""

import re
from collections.abc import Sequence

from moot_runner.oracle.blocks import get_visible_text

Grid = list[list[int]]
_ROW = r"\[ ?\d(?: ?, ?\d)*+ ?,? ?\]"
_NESTED = re.compile(rf"\[ ?(?:{_ROW} ?,? ?)++\]")
_LINES = re.compile(r"(?:^[ |\[]*+\d[\d ,|]*+[ ,\]]*+(?:\n|\Z))+", re.M)


def written(grid: Grid) -> str:
    return "\n".join(" ".join(map(str, row)) for row in grid)


def puzzle(examples: Sequence[tuple[Grid, Grid]], test: Grid) -> str:
    parts = ["One rule turns each example's input grid into its output grid. What is the output for the test input?"]
    for number, (given, result) in enumerate(examples, 1):
        parts += [f"Example {number} input:\n{written(given)}", f"Example {number} output:\n{written(result)}"]
    return "\n\n".join([*parts, f"Test input:\n{written(test)}"])


def same_grid(answer: str, reference: str) -> bool:
    right = last_grid(reference) or []
    return last_grid(get_visible_text(answer), min(len(right), 2)) == right


def last_grid(text: str, rows: int = 1) -> Grid | None:
    """As nested lists or as lines of digits, and of at least so many rows, since a stray number is no answer."""
    text = re.sub(r"```|\r\n?|:|</?\w+>|\[/?[A-Z]+\]", "\n", text).replace("\t", " ")
    text = re.sub(r"\[[\d\s,\[\]]*+", lambda lists: _on_one_line(lists[0]), text)
    found = [(lines.end(), lines[0].splitlines()) for lines in _LINES.finditer(text)]
    found += [(lists.end() + 1, re.findall(_ROW, lists[0])) for lists in _NESTED.finditer(text)]
    for _, lines in sorted(found, reverse=True):
        if len(lines) >= rows:
            return [[int(digit) for digit in re.findall(r"\d", line)] for line in lines]
    return None


def _on_one_line(lists: str) -> str:
    inside, bracket, after = lists.rpartition("]")
    flat = " ".join(inside.split()) + bracket
    return flat + after if _NESTED.fullmatch(flat) else lists
