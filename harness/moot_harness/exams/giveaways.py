"""Looks for trivial features that predict the label. Each rule is fitted on some groups and tried on the others."""

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moot_harness.exams.pile import Ints, Pile
from moot_harness.exams.splitting import Mask, moved
from moot_harness.oracles.final_answer import ends_on_literal
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import one_line

SAMPLE, SAMPLE_BYTES = 3000, 10**8
FOLDS = 5
# Each as Cohen's kappa between the rule and the labels, and the standard errors by which that must beat chance.
WORTH_A_WORD = (0.1, 3.0)
GIVEN_AWAY = (0.9, 2.5)
_ENDS = 400  # characters at each end of a text in which words are looked for
_WORD = re.compile(r"\w+")

# Sorts all items into classes, having seen the labels of those in the mask.
Sorter = Callable[[Ints, Mask], Ints]


@dataclass(frozen=True)
class Giveaway:
    """A rule on `feature` alone has this `accuracy`, where a blind one like it has `chance`."""

    feature: str
    accuracy: float
    chance: float
    visible: bool


class _Feature(NamedTuple):
    name: str
    sorter: Sorter
    visible: bool = True
    column: str | None = None


def find_giveaways(pile: Pile, groups: Ints) -> list[Giveaway]:
    """A column of `--show` that all but gives the label is refused. Other findings are for the operator to weigh."""
    task, chance = pile.task, random.Random(0)
    size = min(SAMPLE, len(pile), max(SAMPLE_BYTES * len(pile) // pile.size, 50))
    numbers = sorted(chance.sample(range(len(pile)), size))
    items = [pile[number] for number in numbers]
    found = [(each.feature, each) for each in ([] if pile.preferences else _favoured_place(task, items))]
    if task.options or pile.preferences:
        items = [moved(task, item, chance) for item in items]
    labels, kin = _codes([item["label"] for item in items]), _codes(groups[numbers].tolist())
    folds = np.random.default_rng(0).permutation(kin.max() + 1)[kin] % FOLDS

    for feature in _features(task, items, numbers):
        guesses = _held_out_guesses(feature.sorter, labels, folds)
        accuracy = float(np.mean(guesses == labels))
        blind = float(np.bincount(labels) @ np.bincount(guesses, minlength=labels.max() + 1)) / len(labels) ** 2
        kappa = (accuracy - blind) / (1 - blind) if blind < 1 else 0
        strength = (kappa, kappa * math.sqrt(kin.max() + 1))
        if feature.column and np.greater_equal(strength, GIVEN_AWAY).all():
            raise Refused(
                f"--show {feature.column} gives the label away: a rule on {feature.name} is right on "
                f"{accuracy:.0%} of the items. Leave the column out."
            )
        if np.greater_equal(strength, WORTH_A_WORD).all():
            giveaway = Giveaway(feature.name, round(accuracy, 3), round(blind, 3), feature.visible)
            found.append((feature.column or feature.name, giveaway))
    # Of the rules on one column, the strongest says it all.
    strongest = {name: each for name, each in sorted(found, key=lambda pair: pair[1].accuracy - pair[1].chance)}
    return sorted(reversed(strongest.values()), key=lambda each: not each.visible)


def _features(task: Task, items: list[dict[str, Any]], numbers: list[int]) -> Iterator[_Feature]:
    def answers(item: dict[str, Any]) -> list[str]:
        names = ("answer_a", "answer_b") if task.name == "pairwise" else ("answer",)
        return list(item[task.options]) if task.options else [item[name] for name in names]

    lengths = [[*map(len, answers(item))] for item in items]
    if len(lengths[0]) == 1:
        yield _Feature("the answer's length", _by_size([size for [size] in lengths]))
        yield _Feature("one word of the answer", _by_word([item["answer"] for item in items]))
    else:
        for word, end in (("longest", max), ("shortest", min))[: 1 + bool(task.options)]:
            places = [sizes.index(end(sizes)) if sizes.count(end(sizes)) == 1 else -1 for sizes in lengths]
            yield _Feature(f"which answer is the {word if task.options else 'longer'}", _by_value(places))
    yield _Feature("the item's place in the file", _by_size(numbers), visible=False)
    yield _Feature("the letters of the id", _by_value([re.sub(r"\d+", "", item["id"]) for item in items]), False)

    for column in task.shown:
        values, name = [item[column].strip() for item in items], one_line(column, 40)
        matches = [
            tuple(bool(value and ends_on_literal(answer, value)) for answer in answers(item))
            for item, value in zip(items, values, strict=True)
        ]
        yield _Feature(f"the value of {name}", _by_value([value.casefold() for value in values]), True, column)
        yield _Feature(f"the size of {name}", _by_size([*map(_size, values)]), True, column)
        yield _Feature(f"one word of {name}", _by_word(values), True, column)
        yield _Feature(f"whether an answer comes to {name}", _by_value(matches), True, column)
    for column, twin in task.views[-1].fields.items():
        if column in task.shown and column < twin:
            signs = [np.sign(_size(item[column]) - _size(item[twin])) for item in items]
            yield _Feature(f"whether {column} or {twin} is the larger", _by_value(signs), True, column)


def _favoured_place(task: Task, items: list[dict[str, Any]]) -> list[Giveaway]:
    """Pairs are shown both ways round and options are shuffled, so this is a fact about the source alone."""
    placed = [item for item in items if item["label"] != "tie"]
    if not placed or not (task.options or task.name == "pairwise"):
        return []
    [(_, most)] = Counter(item["label"] for item in placed).most_common(1)
    blind = float(np.mean([1 / len(item[task.options]) if task.options else 0.5 for item in placed]))
    kappa = (most / len(placed) - blind) / (1 - blind)
    strong = np.greater_equal((kappa, kappa * math.sqrt(len(placed))), WORTH_A_WORD).all()
    return [Giveaway("the answer's position", round(most / len(placed), 3), round(blind, 3), False)] if strong else []


def _held_out_guesses(sorter: Sorter, labels: Ints, folds: Ints) -> Ints:
    """Each class is given the label that it holds the largest part of."""
    guesses, width = np.zeros_like(labels), labels.max() + 1
    for fold in range(FOLDS):
        if (seen := folds != fold).any():
            classes = sorter(labels, seen)
            table = np.zeros((classes.max() + 1, width))
            np.add.at(table, (classes[seen], labels[seen]), 1)
            guesses[~seen] = (table / np.maximum(table.sum(axis=0), 1)).argmax(axis=1)[classes[~seen]]
    return guesses


def _by_value(values: Sequence[Hashable]) -> Sorter:
    codes = _codes(values)
    return lambda labels, seen: codes


def _by_size(sizes: Sequence[float]) -> Sorter:
    values = np.array(sizes, dtype=np.float64)
    steps = np.unique(values)
    cuts = steps if len(steps) <= 200 else np.quantile(values, np.linspace(0, 1, 200))
    return _by_best_test(values[:, None] > cuts)


def _by_word(texts: Sequence[str]) -> Sorter:
    words = [{*_WORD.findall(f"{text[:_ENDS]} {text[-_ENDS:]}".lower())} for text in texts]
    counts = Counter(word for each in words for word in each)
    common = {word: place for place, word in enumerate(sorted(counts, key=lambda word: (-counts[word], word))[:300])}
    tests = np.zeros((len(texts), len(common) or 1), bool)
    for row, each in zip(tests, words, strict=True):
        row[[common[word] for word in each & common.keys()]] = True
    return _by_best_test(tests)


def _by_best_test(tests: NDArray[np.bool_]) -> Sorter:
    """`tests` has a column for each yes-or-no question. For each label, the one that best sets it apart is asked."""

    def sorter(labels: Ints, seen: Mask) -> Ints:
        known, classes = tests[seen], np.zeros(len(tests), np.int64)
        total = known.sum(axis=0)
        for label in np.unique(labels[seen]):
            own = labels[seen] == label
            hits = known[own].sum(axis=0)
            apart = hits / own.sum() - (total - hits) / max(int((~own).sum()), 1)
            classes = 2 * classes + tests[:, np.abs(apart).argmax()]
        return np.unique(classes, return_inverse=True)[1].astype(np.int64)

    return sorter


def _size(text: str) -> float:
    """A number's value, or any other text's length."""
    return float(text.replace(",", ".")) if re.fullmatch(r"-?\d{1,15}([.,]\d+)?(e-\d+)?", text.strip()) else len(text)


def _codes(values: Sequence[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.int64)
