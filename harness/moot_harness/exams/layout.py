"""What an operator says about a file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from moot_harness.tables.columns import Columns, plain_name
from moot_harness.tables.table import Table
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import checked_name

MAX_SHOWN = 32
# Names that a stored item, or the reader, uses for something else.
RESERVED = ("id", "label", "group", "canary", "chosen", "rejected")


@dataclass(frozen=True)
class Layout:
    """`columns` maps a field to its column, and `labels` pairs a label with a spelling.

    `classes` are for `classify`, in order if they are `ratings`. For `choice`, `label_is` says how a label
    names an option: by its number from "0" or from "1", or by its "text". No field is read from `ignored_columns`.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Sequence[tuple[str, str]] = ()
    group_by: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    show: Sequence[str] = ()
    classes: Sequence[str] = ()
    ratings: bool = False
    label_is: str | None = None
    window: int | None = None  # bytes of a passage, or of a prefix
    length: int | None = None  # bytes that follow a prefix
    ignored_columns: Sequence[str] = ()

    @property
    def mapped(self) -> dict[str, str]:
        grouping = {"group": self.group_by} if self.group_by else {}
        return {**self.columns, **grouping}

    def table(self, path: Path, columns: Columns) -> Table:
        return Table(path, columns.copy_ignoring(self.ignored_columns), self.encoding, self.sheet)

    def refuse_unknown(self, fields: Collection[str]) -> None:
        for name in self.columns:
            if name not in fields:
                raise Refused(f"--map: there is no field {name!r}. The fields are {', '.join(dict.fromkeys(fields))}.")

    def extend(self, task: Task) -> Task:
        """The task with the fields that `show` adds."""
        names = [*dict.fromkeys(checked_name(name, "A column to show") for name in self.show)]
        if len(names) > MAX_SHOWN:
            raise Refused(f"--show takes up to {MAX_SHOWN} columns.")
        for name in names:
            if plain_name(name) in task.fields:
                raise Refused(f"--show {name}: candidates see that field already.")
            if plain_name(name) == "label":
                raise Refused(f"--show {name}: candidates would see the label.")
            if plain_name(name) in RESERVED:
                raise Refused(f"--show {name}: Moot uses that name. Give it another: --show extra --map extra={name}")
        return task.showing(names)
