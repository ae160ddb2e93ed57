"""Puts each group of related items on one side of the split, and writes the two sides."""

import random
import uuid
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from moot_harness.bench.folder import SIDES, Bench, Side
from moot_harness.exams.pile import Ints, Pile
from moot_leaderboard.log import file_digest
from moot_schemas.board import Exam
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Counts:
    items: int
    groups: int
    labels: dict[str, int]
    canary: str


def choose_hidden(pile: Pile, groups: Ints, public_share: float, seed: int) -> Mask:
    """Two sources are the two sides. Of one, nothing but the seed tells which side an item falls on."""
    if pile.starts[1:]:
        pile.refuse_overlap()
        return np.arange(len(pile)) >= pile.starts[1]
    sizes = np.bincount(groups)
    if len(names := np.flatnonzero(sizes).astype(np.int32)) < 2:
        alike = "there are no two different windows" if pile.task.is_text else "all items share its question or group"
        raise Refused(f"{pile.where(0)}: {alike}, so they cannot be split.")
    np.random.default_rng(seed).shuffle(names)
    hidden, room, left = np.ones(len(sizes), bool), public_share * len(pile), len(names)
    for group in names.data:
        if 2 * room < 1 or left == 1:
            break
        if sizes[group] <= 2 * room:
            hidden[group], room, left = False, room - sizes[group], left - 1
    if left == len(names):
        hidden[names[sizes[names].argmin()]] = False
    return hidden[groups]


def canary(bench: Bench, side: Side) -> str:
    """A string that is nowhere but in this split's file. Whatever knows it has read the file."""
    return f"moot-canary-{uuid.UUID(bytes=bench.key('canary', side)[:16])}"


def write_version(
    bench: Bench, pile: Pile, groups: Ints, hidden: Mask, folder: Path, version: int = 1
) -> tuple[Exam, dict[Side, Counts]]:
    """Both splits, into `folder`. The first version moves answers in secret; a later one leaves them be."""
    task = pile.task
    chance = random.Random(bench.seed("options")) if version == 1 and (task.options or pile.preferences) else None
    numbers, names = np.empty_like(groups), list(pile.label_names)
    leads = groups == np.arange(len(pile), dtype=np.int32)
    for members in (~hidden, hidden):
        numbers[members] = np.cumsum(leads & members, dtype=np.int32)[groups[members]] - 1
    endings = [b',"group":%%d,"canary":"%s"}\n' % canary(bench, side).encode() for side in SIDES]
    labels = [Counter[str](), Counter[str]()]
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        files = [stack.enter_context((folder / f"{side}.jsonl").open("wb", buffering=2**20)) for side in SIDES]
        facts = zip(pile.lines(), hidden.data, numbers.data, pile.labels().data, strict=True)
        for line, place, group, code in facts:
            label = names[code]
            if chance:
                item = moved(task, msgspec.json.decode(line), chance)
                line, label = msgspec.json.encode(item) + b"\n", item["label"]
            labels[place][label] += 1
            files[place].write(line[:-2] + endings[place] % group)

    counts = {
        side: Counts(
            tally.total(),
            int(numbers[members].max()) + 1,
            {label: tally[label] for label in task.labels if tally[label] or not task.options},
            canary(bench, side),
        )
        for side, members, tally in zip(SIDES, (~hidden, hidden), labels, strict=True)
    }
    exam = Exam(
        file_digest(folder / "hidden.jsonl", bench.salt(version)),
        task.name,
        task.metric,
        counts["hidden"].items,
        counts["hidden"].groups,
        file_digest(folder / "public.jsonl"),
        counts["public"].items,
        *task.shape[1:],
        version=version,
    )
    return exam, counts


def moved(task: Task, item: dict[str, Any], chance: random.Random) -> dict[str, Any]:
    """The item with its answers in a random order: where the right one stands in the source must tell nothing."""
    if not task.options:
        view = chance.choice(task.views)
        return {**item, "label": view.meanings[item["label"]], **view.show(item)}
    options = item[task.options]
    order = chance.sample(range(len(options)), len(options))
    return {**item, "label": str(order.index(int(item["label"]))), task.options: [options[n] for n in order]}
