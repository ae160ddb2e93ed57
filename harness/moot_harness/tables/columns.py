"""The fields that a caller wants from a table, and the columns of a file that hold them."""

import copy
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moot_schemas.errors import Refused
from moot_schemas.text import one_line

MAX_TITLE_ROWS = 20
# These fields hold names that the operator chose, and a model may well be named "judge".
_NAME_FIELDS = frozenset({"debater", "judge", "entrant"})
Names = tuple[str, ...]


class Match(NamedTuple):
    places: dict[str, int]
    problem: str | None
    missing: int
    unused_names: Names


class Columns:
    """A column is matched whatever its case and spacing: by `mapped`, else the field's own name, else an alias.

    A file must have every field of one of `shapes`. A field in `nested` may hold lists and objects. One in
    `numeric` is read by its value, however a sheet formats it. `mapped` is None for a command that has no --map.
    """

    def __init__(
        self,
        shapes: Sequence[Sequence[str]],
        optional: Collection[str] = (),
        *,
        mapped: Mapping[str, str] | None = None,
        aliases: Mapping[str, Sequence[str]] | None = None,
        nested: Collection[str] = (),
        numeric: Collection[str] = (),
    ) -> None:
        self._shapes, self._optional, self.nested = shapes, optional, nested
        self._mapped, self._aliases, self._mappable = mapped or {}, aliases or {}, mapped is not None
        self._fields = [*dict.fromkeys(field for shape in (*shapes, optional) for field in shape)]
        self._matches: dict[Names, Match] = {}
        self._ignored_names: frozenset[str] = frozenset()
        self.numeric = numeric

    def copy_ignoring(self, column_names: Iterable[str]) -> Columns:
        """Return a copy that matches no field to any of `column_names`."""
        columns = copy.copy(self)
        columns._matches = {}
        columns._ignored_names = frozenset(map(plain_name, column_names))
        return columns

    def is_ignored(self, column_name: str) -> bool:
        return plain_name(column_name) in self._ignored_names

    def match(self, names: Names) -> Match:
        if names not in self._matches:
            if len(self._matches) > 64:
                self._matches.clear()
            self._matches[names] = self._match_best_shape(names)
        return self._matches[names]

    def is_repeated_header(self, row: Sequence[str], header: Names) -> bool:
        """Return whether `row` equals `header` and cannot be a record."""
        if tuple(row) != header:
            return False
        name_indices = {index for field, index in self.match(header).places.items() if field in _NAME_FIELDS}
        return any(name and index not in name_indices for index, name in enumerate(header))

    def rivals(self, names: Names) -> Iterator[tuple[str, str]]:
        """Each field that has a column by its own name, with an unused column that could also have been it."""
        places = self.match(names).places
        for field in (field for field in places if field not in self._mapped):
            for place, name in enumerate(names):
                is_alias = plain_name(name) in self._aliases.get(field, ())
                if is_alias and place not in places.values() and not self.is_ignored(name):
                    yield field, name

    def best_header(self, candidates: Iterable[Names]) -> int:
        """The first that has the wanted columns, or else the one that comes closest."""
        costs = [(self.match(names).missing, sum(map(bool, names)) < 2) for names in candidates]
        if not costs:
            raise Refused("the file is empty.")
        return costs.index(min(costs))

    def _all(self, shape: Sequence[str]) -> set[str]:
        return {*shape, *self._optional}

    def _match_best_shape(self, names: Names) -> Match:
        """Match the first shape that `names` has in full, or else the first of which it has the most fields."""
        mapped_fields = [field for field in self._fields if field in self._mapped]
        shapes = [shape for shape in self._shapes if self._all(shape).issuperset(mapped_fields)]
        if not shapes:
            alternatives = "; or ".join(", ".join(shape) for shape in self._shapes)
            raise Refused(f"--map: {', '.join(mapped_fields)} cannot be combined. The fields are {alternatives}.")
        matches = [self._match(names, shape) for shape in shapes]
        for match in matches:
            if not match.missing:
                return match
        return max(matches, key=lambda match: len(match.places))

    def _match(self, names: Names, shape: Sequence[str]) -> Match:
        plain = ["" if self.is_ignored(name) else plain_name(name) for name in names]
        wanted = [field for field in self._fields if field in self._all(shape)]
        found: dict[str, list[int]] = {}
        for field in wanted:
            column = self._mapped.get(field, field)
            exact = [n for n, name in enumerate(names) if name == column and not self.is_ignored(name)]
            found[field] = exact or [n for n, name in enumerate(plain) if name == plain_name(column)]
        # A column that one field was pointed at is not also taken for another by its name.
        pointed = {n for field in wanted if field in self._mapped for n in found[field]}
        for field in wanted:
            if field not in self._mapped and field not in shape:
                found[field] = [n for n in found[field] if n not in pointed]
        taken = {n for places in found.values() for n in places}
        for field in wanted:
            if not found[field] and field not in self._mapped:
                aliases = self._aliases.get(field, ())
                found[field] = [n for n, name in enumerate(plain) if name in aliases and n not in taken]

        missing = [field for field in wanted if not found[field] and (field in shape or field in self._mapped)]
        used_indices = {index for indices in found.values() for index in indices}
        unused_names = tuple(name for index, name in enumerate(names) if name.strip() and index not in used_indices)
        problems = [self._format_missing_columns(missing, names, unused_names)] if missing else []
        for field, (first, second, *_) in ((field, places) for field, places in found.items() if places[1:]):
            problems.append(
                f"two columns are named {one_line(names[first], 40)!r}. Rename one."
                if plain[first] == plain[second]
                else f"both {names[first]!r} and {names[second]!r} could hold the {field}. "
                + (f"Say which with --map {field}=COLUMN." if self._mappable else f"Name the right one {field}.")
            )
        places = {field: places[0] for field, places in found.items() if places}
        return Match(places, problems[0] if problems else None, len(missing), unused_names)

    def _format_missing_columns(self, fields: list[str], names: Names, unused_names: Names) -> str:
        """Describe the missing `fields`. Suggest a column only if its name is a misspelling of the field's.

        A name that is merely similar proves nothing: `question_id` is no question, and `model_2` no `model_a`.
        """
        options = []
        for field in fields:
            candidates = [name for name in unused_names if _sort_letters(name) == _sort_letters(field)]
            column = candidates[0] if len(candidates) == 1 else "COLUMN"
            options.append("--map " + shlex.quote(f"{field}={one_line(column)}"))
        advice = f"Say which to use, as in: {' '.join(options)}" if self._mappable else "Give the right one that name."
        expected = " or ".join(repr(self._mapped.get(field, field)) for field in fields)
        present = one_line(", ".join(name for name in names if name and not self.is_ignored(name)), 300)
        return f"there is no column {expected}, only {present or 'empty ones'}. {advice}"


def _sort_letters(name: str) -> list[str]:
    """Return a key that is equal for names that differ in case, punctuation, a plural or the order of letters."""
    return sorted("".join(split_words(name)).removesuffix("s"))


def split_words(name: str) -> list[str]:
    """Split a column's `name` into lower-case words, at punctuation, digits and camel case."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.replace("\u200b", "").strip(' \t"\u00a0\ufeff').casefold())
