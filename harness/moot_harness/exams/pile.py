"""Items on their way into an exam. They wait on disk, and are compared by their hashes."""

import bisect
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import coo_array, csgraph

from moot_harness.bench.splits import first_places, question_key
from moot_harness.exams.spool import Spool
from moot_harness.progress import Progress, quietly
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import one_line

MAX_ITEMS = 50_000_000
Ints = NDArray[np.integer]
_POSITIONAL = re.compile(r"(?i:\bof the above\b)|\b[A-D] (?:and|or) [B-E]\b|^\(?[A-E][.)] ", re.M)
_REPORT_EVERY = 2**13
# After the first two, hashes of 64 bits. Two among a million items collide in one import of thirty million.
_COLUMNS = ("place", "label", "id", "question", "group", "content", "meaning")
_encode = msgspec.json.encode


class Item(NamedTuple):
    id: str
    label: str
    fields: dict[str, Any]
    group: str | None = None


class Pile:
    """Get one from `piling`. `preferences` says that the right answers stand first, and have to be moved."""

    def __init__(self, task: Task, spool: Spool, progress: Progress) -> None:
        self.task, self._spool, self._progress = task, spool, progress
        self.preferences = False
        self.starts: list[int] = []
        self.label_names: dict[str, int] = {}
        self.undecidable = self.positional = self.blank = 0
        self._wheres: list[Callable[[int], str]] = []
        self._digest = hashlib.sha256()
        self._grouped = False

    def __len__(self) -> int:
        return self._spool.count

    @property
    def digest(self) -> str:
        """Of the items in order, but for their ids: the same for any file that holds the same items."""
        return "sha256:" + self._digest.hexdigest()

    @property
    def size(self) -> int:
        """In bytes."""
        return self._spool.size

    def labels(self) -> Ints:
        """Each item's label, as its number in `label_names`."""
        return self._spool.column("label", np.min_scalar_type(len(self.label_names)))

    def begin(self, where: Callable[[int], str]) -> None:
        """The items that follow are of a new source, and `where` names a place in it."""
        self.starts.append(len(self))
        self._wheres.append(where)
        self._digest.update(b"\n")

    def add(self, item: Item, place: int) -> None:
        name, label, fields, group = item
        line = _encode({"id": name, "label": label, **fields}) + b"\n"
        content = line.partition(b'","label":')[2]  # a quote within the id is escaped, so this comes after it
        self._digest.update(content + _encode(group) if group else content)
        self._grouped |= group is not None
        self.blank += b'":""' in line and any(not text for name, text in fields.items() if name.startswith("answer"))
        code = self.label_names.setdefault("" if self.task.is_text else label, len(self.label_names))
        own, question = hash((len(self.starts), name)), question_key(fields.get("question", ""))
        essence, meaning = self._essence(fields, label)
        self._spool.add(line, place, code, own, question, own if group is None else hash(group), essence, hash(meaning))
        if self._spool.count % _REPORT_EVERY == 0:
            if len(self) > MAX_ITEMS:
                raise Refused(f"that is past the limit of {MAX_ITEMS:,} items.")
            self._progress("Items read", len(self), None)

    def refuse_repeated_ids(self) -> None:
        for later, earlier in _clashes(first_places(self._spool.column("id")), self._numbers()):
            name = one_line(self[later]["id"], 60)
            raise Refused(f"{self.where(later)}: the id {name!r} is also at {self.where(earlier)}. Give each its own.")

    def repeats(self) -> int:
        """How many items repeat another, whatever the order of their answers. Their labels must agree."""
        firsts = first_places(self._spool.column("content"))
        for later, earlier in _clashes(firsts, self._spool.column("meaning")):
            raise Refused(
                f"{self.where(later)}: the same item has another label ({self[earlier]['label']}) "
                f"at {self.where(earlier)}. Mend one of the two."
            )
        return int((firsts != self._numbers()).sum())

    def groups(self) -> Ints:
        """For each item, the first that it is tied to by a question or a group, directly or through others."""
        if len(ties := self._ties()) == 1:
            return ties[0]
        items, others = np.tile(self._numbers(), 2), np.concatenate(ties)
        links = coo_array((np.ones(len(items), bool), (items, others)), (len(self), len(self)))
        return first_places(csgraph.connected_components(links, directed=False)[1])

    def refuse_overlap(self) -> None:
        """Between the first source, which is public, and the second."""
        shared = "text" if self.task.is_text else "question or group"
        for firsts in self._ties():
            for hidden, public in _clashes(firsts, self._numbers() >= self.starts[1]):
                raise Refused(
                    f"{self.where(hidden)}: its {shared} is also at {self.where(public)}, "
                    "which would give it away. Keep it on one side only."
                )

    def where(self, number: int) -> str:
        return self._wheres[bisect.bisect(self.starts, number) - 1](self._spool.number(number, "place"))

    def lines(self) -> Iterator[bytes]:
        """Each item as a JSON object of its id, label and fields."""
        return self._spool.lines()

    def __getitem__(self, number: int) -> Any:
        return msgspec.json.decode(self._spool.line(number))

    def _numbers(self) -> Ints:
        return np.arange(len(self), dtype=np.int32)

    def _ties(self) -> list[Ints]:
        kinds = {"question": not self.task.is_text, "group": self._grouped}
        return [first_places(self._spool.column(name)) for name, used in kinds.items() if used]

    def _essence(self, fields: dict[str, Any], label: str) -> tuple[int, str]:
        """What an item asks and what its label says, apart from the order of its answers."""
        if self.task.is_text:
            return hash((*fields.values(), label)), ""
        if self.task.options and label:
            options = fields[self.task.options]
            self.positional += bool(_POSITIONAL.search("\n".join(options)))
            self.undecidable += options.count(options[int(label)]) > 1
            return hash((*{**fields, self.task.options: None}.values(), *sorted(options))), options[int(label)]
        if len(self.task.views) == 1 or not label:
            return hash(repr(fields) if self.task.options else tuple(fields.values())), label
        one, other = ((hash(tuple(view.show(fields).values())), view.meanings[label]) for view in self.task.views)
        self.undecidable += one[0] == other[0] and one != other
        return min(one, other)


@contextmanager
def piling(task: Task, folder: Path, progress: Progress = quietly) -> Iterator[Pile]:
    with TemporaryFile(dir=folder, buffering=2**20) as text, TemporaryFile(dir=folder, buffering=2**16) as numbers:
        yield Pile(task, Spool(text, numbers, _COLUMNS), progress)


def _clashes(firsts: Ints, values: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """The items whose value is not that of the first with their key, each with that first."""
    return ((int(later), int(firsts[later])) for later in np.flatnonzero(values != values[firsts]))
