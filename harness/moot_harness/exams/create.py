"""`harness init`: from labelled tables to a benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from moot_harness.bench.folder import Bench
from moot_harness.bench.splits import Split
from moot_harness.exams import PUBLIC_SHARE
from moot_harness.exams.draft import drafting
from moot_harness.exams.giveaways import Giveaway, find_giveaways
from moot_harness.exams.items import read_items
from moot_harness.exams.labels import with_classes
from moot_harness.exams.layout import Layout
from moot_harness.exams.pile import Pile, piling
from moot_harness.exams.power import detectable_gap
from moot_harness.exams.splitting import Counts, choose_hidden, write_version
from moot_harness.exams.texts import read_texts
from moot_harness.exams.versions import hand_out
from moot_harness.progress import Progress, quietly
from moot_harness.records.public_log import PublicLog
from moot_leaderboard.log import file_digest
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import counted, one_line


@dataclass(frozen=True)
class Created:
    """`items_digest` identifies the source's content. It is unsalted, so it is for the operator alone.

    `unused_columns` names the source's columns that no item holds. It is None where an oracle made the labels.
    """

    task: str
    metric: str
    exam: str
    items_digest: str
    public: Counts
    hidden: Counts
    repeats: int
    detectable_gap: float | None
    giveaways: list[Giveaway]
    notes: list[str]
    unused_columns: list[str] | None = None


def create(
    root: Path,
    task: Task,
    source: Path | list[Path] | tuple[Path, Path],
    layout: Layout | None = None,
    public_share: float = PUBLIC_SHARE,
    progress: Progress = quietly,
) -> Created:
    """`source` is one file to split, or the public file and the hidden one. For text it may be a list, or folders."""
    layout = layout or Layout()
    task = with_classes(layout.extend(task), layout)
    with drafting(root) as draft, piling(task, draft.private, progress) as pile:
        sides = [
            side if isinstance(side, list) else [side] for side in (source if isinstance(source, tuple) else [source])
        ]
        unused_columns: list[str] = []
        if task.is_text:
            notes = read_texts(pile, sides, layout)
        elif sides[0][1:] or layout.window or layout.length:
            raise Refused(f"{task.name} is made from one table. --window, --length and several files are for text.")
        else:
            summaries = [read_items(pile, path, layout) for [path] in sides]
            notes = [note for summary in summaries for note in summary.notes]
            unused_columns = [column for summary in summaries for column in summary.unused_columns]
        pile.task = with_classes(task, layout, pile.label_names)
        created = seal(draft, pile, public_share, [*dict.fromkeys(notes)])
        return replace(created, unused_columns=[*dict.fromkeys(unused_columns)])


def seal(draft: Bench, pile: Pile, public_share: float, notes: Sequence[str]) -> Created:
    """Check the items, split them, and commit the draft's board to them."""
    pile.refuse_repeated_ids()
    repeats, groups, task = pile.repeats(), pile.groups(), pile.task
    hidden = choose_hidden(pile, groups, public_share, draft.seed("split"))
    giveaways = [] if task.is_text else find_giveaways(pile, groups)
    exam, counts = write_version(draft, pile, groups, hidden, draft.exam_folder(1))
    PublicLog(draft).append(exam=exam)
    hand_out(draft, exam)
    gap = None if task.is_text else detectable_gap(task, list(pile.label_names), pile.labels()[hidden], groups[hidden])
    said = [*notes, *_cautions(pile, counts["hidden"])]
    return Created(
        task.name,
        task.metric,
        exam.digest,
        pile.digest,
        counts["public"],
        counts["hidden"],
        repeats,
        gap,
        giveaways,
        said,
    )


def _cautions(pile: Pile, hidden: Counts) -> list[str]:
    task, said = pile.task, []
    if task.classes:
        said.append("The labels are ratings, so a near miss counts for less." if task.ratings else "")
        rare = [name for name, size in zip(pile.label_names, np.bincount(pile.labels()), strict=True) if size == 1]
        if rare and len(pile) >= 10 * len(task.labels) and not task.ratings:
            said.append(f"Only one item has the label {one_line(', '.join(rare))}. Check that it is no typo.")
    if task.options and "0" not in pile.label_names and len(pile.label_names) > 1:
        said.append("No label names the first option. If the first is 1, start again with --label-is index-from-1.")
    if pile.blank:
        said.append(f"An answer is empty in {counted(pile.blank, 'item')}.")
    if pile.positional:
        said.append(f"Options are shuffled, and those of {counted(pile.positional, 'item')} seem to name a position.")
    if pile.undecidable:
        said.append(f"In {counted(pile.undecidable, 'item')}, the right answer is the same text as a wrong one.")
    if sum(map(bool, hidden.labels.values())) == 1:
        said.append("All hidden items have one label, so a constant answer may score perfectly.")
    return [*filter(None, said)]


def unlabelled_split(folder: Path, task: Task, source: Path, layout: Layout) -> Split:
    """A file of items to judge, laid out in `folder` as a split."""
    if task.is_text:
        raise Refused(f"Only a judging task has verdicts to write, and this benchmark is {task.name}.")
    path = folder / "unlabelled.jsonl"
    with piling(task, folder) as pile, path.open("wb", buffering=2**20) as file:
        read_items(pile, source, layout, labelled=False)
        pile.refuse_repeated_ids()
        file.writelines(b'%s,"group":%d}\n' % (line[:-2], group) for group, line in enumerate(pile.lines()))
    return Split(path, file_digest(path))
