"""Refuses an import that would leave out a column that looks like the label."""

import shlex

from moot_harness.exams.layout import Layout
from moot_harness.tables.columns import plain_name, split_words
from moot_harness.tables.table import Table
from moot_schemas.errors import Refused
from moot_schemas.text import one_line, some

LABEL_ALIASES = ("is_correct", "correct", "passed", "is_solved", "winner", "preference", "rating", "class")
_LABEL_WORDS = frozenset({"label", "labels", "winner", "preference", "preferred"})
_LABEL_LAST_WORDS = frozenset({"correct", "incorrect", "correctness"})
# Beside a label column, these tend to be a model's output or a reference. Without one, they tend to be the label.
_OUTCOME_WORDS = frozenset({
    "best", "better", "choice", "decision", "flipped", "gold", "judgement", "judgment", "outcome", "result",
    "selected", "swapped", "tie", "truth", "verdict", "vote", "votes", "win", "wins", "won",
})  # fmt: skip
_METADATA_LAST_WORDS = frozenset({"id", "source", "date", "time", "reason", "explanation"})
_POSITION_WORDS = frozenset({"a", "b", "0", "1", "2", "first", "second", "left", "right"})


def refuse_unused_labels(table: Table, layout: Layout) -> None:
    """Refuse `table`, once it is read, if an unused column could hold labels and `layout` does not rule that out."""
    if "label" in layout.mapped:
        return
    columns = [name for name in table.unused_columns if not table.columns.is_ignored(name)]
    if "chosen" in table.found:
        _refuse_labels_beside_preferences(table, columns)
    elif suspects := [name for name in columns if _is_label_name(name)]:
        label_column = table.found["label"]
        raise Refused(
            f"the labels would come from column {label_column!r}, but {some(map(repr, suspects))} could hold them "
            f"too. Say which does with --map label=COLUMN, or add {_format_ignore_options(suspects)}."
        )


def _refuse_labels_beside_preferences(table: Table, columns: list[str]) -> None:
    chosen_column = table.found["chosen"]
    # A name like `response_a` states a position, so some other column, of whatever name, says which is better.
    is_positional = _has_position(chosen_column) and _has_position(table.found["rejected"])
    suspects = []
    for name in columns:
        words = split_words(name)
        if {"chosen", "rejected"}.intersection(words) or _METADATA_LAST_WORDS.intersection(words[-1:]):
            continue
        if _is_label_name(name) or _OUTCOME_WORDS.intersection(words) or (is_positional and not _has_position(name)):
            suspects.append(name)
    if suspects:
        raise Refused(
            f"column {chosen_column!r} would win every item, although {some(map(repr, suspects))} could hold labels. "
            "To use them, add --map label=COLUMN, and map the answers to fields other than chosen and rejected. "
            f"If {chosen_column!r} does always win, add {_format_ignore_options(suspects)}."
        )


def _is_label_name(name: str) -> bool:
    words = split_words(name)
    if _METADATA_LAST_WORDS.intersection(words[-1:]):
        return False
    has_label_word = _LABEL_WORDS.intersection(words) or _LABEL_LAST_WORDS.intersection(words[-1:])
    return bool(has_label_word) or plain_name(name) in LABEL_ALIASES


def _has_position(name: str) -> bool:
    return not _POSITION_WORDS.isdisjoint(split_words(name))


def _format_ignore_options(column_names: list[str]) -> str:
    return " ".join(f"--ignore {shlex.quote(one_line(name))}" for name in column_names)
