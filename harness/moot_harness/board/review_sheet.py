"""The review queue as a spreadsheet, which the operator fills in and hands to `harness exam amend`."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

from moot_harness.board.review import Doubt
from moot_harness.exams.changes import label_text
from moot_harness.records.durable import owner_only
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import inert

_COLUMNS = ("split", "id", "label", "oracle", "rows", "model_labelled_cause", "new_label", "drop", "reason")


def refuse_unfit(path: Path) -> None:
    if path.suffix.lower() != ".csv" or not path.parent.is_dir():
        raise Refused(f"{path} must be a .csv file in a folder that exists.")
    if path.exists():
        raise Refused(f"{path} exists, and may hold your decisions. Choose a new name.")


def write(path: Path, task: Task, doubts: Sequence[Doubt]) -> None:
    """Where the oracle gives another label, and not for lack of time, that is filled in."""
    with open(path, "x", encoding="utf-8-sig", newline="", opener=owner_only) as file:
        writer = csv.writer(file)
        writer.writerow([*_COLUMNS, *map(inert, task.fields)])
        for doubt in (each for each in doubts if not each.settled):
            new = doubt.oracle if doubt.oracle != "unsure" and "out of time" not in doubt.why else None
            texts = [value if isinstance(value, str) else json.dumps(value) for value in doubt.fields.values()]
            label, rows = (each and label_text(task, doubt.fields, each) for each in (doubt.label, doubt.rows))
            cells = [doubt.split, doubt.id, label, doubt.oracle, rows, doubt.cause, new, "", doubt.why]
            writer.writerow(inert(cell or "") for cell in (*cells, *texts))
