"""Reads a label as people spell it. A spelling with two possible meanings is asked about, never guessed."""

import re
import string
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from moot_harness.exams.layout import Layout
from moot_harness.tables.columns import plain_name, split_words
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task, shaped
from moot_schemas.tasks.classify import MAX_CLASSES, ONE_TO_FIVE
from moot_schemas.text import checked_name, one_line

_YES_NO = {"correct": "true t yes y 1", "incorrect": "false f no n 0"}
_KINDS = ("", "model", "answer", "response", "output", "assistant")
_USUAL = {
    "verify": {"correct": "right pass passed solved", "incorrect": "wrong fail failed unsolved"},
    "pairwise": {
        "a": "a>b a>>b b<a first left " + " ".join(kind + "a" for kind in _KINDS),
        "b": "b>a b>>a a<b second right " + " ".join(kind + "b" for kind in _KINDS),
        "tie": "a=b b=a draw equal same both neither bothbad bothgood tiebothbad",
    },
}
# In a column of such a name, "yes" may well mean that the answer is incorrect.
_NEGATIVE = re.compile(
    r"error|wrong|incorrect|invalid|bug|fail|flaw|mistake|halluc|inaccura|unsolved|unsafe|harmful|toxic|reject|violat"
    r"|(^|_)(bad|not|false)(_|$)"
)
_NO_CLASS = re.compile(r"nan|n/a|null|#.+[!?a0]|[-?.]+|-?\d*[.,]\d+(e.*)?")
_WHOLE = re.compile(r"-?\d{1,9}")


class Labels:
    """For one file. `found` names the column of each field, and `mappable` says that the command has --label."""

    def __init__(self, task: Task, layout: Layout, found: Mapping[str, str], *, mappable: bool = True) -> None:
        self._mappable = mappable
        self._task, self._layout, self._column = task, layout, found["label"]
        self._open = task.name == "classify" and not layout.classes
        self._own: dict[str, str] = {}
        for name, spelling in layout.labels:
            if (label := plain(name)) not in task.labels and not self._open:
                raise Refused(f"--label: {name!r} is not one of {', '.join(task.labels)}. Write --label LABEL=VALUE.")
            if self._own.setdefault(plain(spelling), label) != label:
                raise Refused(f"--label: {spelling!r} is given two meanings.")
        usual = _usual(task, found)
        if any(usual.get(_squeezed(spelling), label) != label for spelling, label in self._own.items()):
            usual = {}
        # Once one number is explained, no other can be taken for granted.
        numbered = any(map(_WHOLE.fullmatch, self._own))
        self._usual = {word: label for word, label in usual.items() if not (numbered and word.isdigit())}
        self.meanings: dict[str, str] = {}
        self._all_texts, self._two_ways = True, False

    def read(self, written: str, fields: Mapping[str, Any]) -> str:
        if self._task.options:
            return self._option(written, fields[self._task.options])
        if written not in self.meanings:
            self.meanings[written] = self._meaning(written)
        return self.meanings[written]

    def _meaning(self, written: str) -> str:
        word, labels = plain(written), self._task.labels
        label = self._own.get(word, word)
        if self._open:
            return self._new_class(written, label)
        if (label := label if label in labels else self._usual.get(_squeezed(word), "")) in labels:
            return label
        if self._task.name == "pairwise" and _WHOLE.fullmatch(word):
            advice = "could mean either answer. Say which, as in --label a=1 --label b=2, or --label a=0 --label b=1."
        elif self._task.name == "verify" and word in " ".join(_YES_NO.values()).split():
            advice = f"could mean either. Say which with --label correct={word} or --label incorrect={word}."
        else:
            advice = f"is not one of {', '.join(labels)}. Say what it means with --label LABEL=VALUE."
        raise self._refusal(written, advice if self._mappable else f"is not one of {', '.join(labels)}.")

    def _new_class(self, written: str, label: str) -> str:
        """A gap or a slip in a column of ratings must not turn it into a list of classes."""
        if len({*self.meanings.values(), label}) > MAX_CLASSES:
            raise Refused(f"column {self._column!r} has over {MAX_CLASSES} different labels, which is the limit.")
        first = next(iter(self.meanings.values()), label)
        if _NO_CLASS.fullmatch(label):
            raise self._refusal(
                written, "is neither a name nor a whole number. If it is a class, list them in --classes."
            )
        if bool(_WHOLE.fullmatch(label)) != bool(_WHOLE.fullmatch(first)):
            mixed = f"comes after {one_line(first, 40)!r}, and only one is a number"
            raise self._refusal(written, f"{mixed}. If both are classes, list them in --classes.")
        return checked_name(label, f"A label in column {self._column!r}")

    def refuse_if_two_ways(self) -> None:
        """Call it at the end of the file."""
        if self._all_texts and self._two_ways:
            raise Refused(
                f"every label in column {self._column!r} could be an option's number or an option's text. "
                "Say which with --label-is index-from-0, index-from-1 or text."
            )

    def _option(self, written: str, options: Sequence[str]) -> str:
        """A number, a letter, or the right option's own text."""
        word, way = plain(written), self._layout.label_is
        first, letters = int(way == "index-from-1"), string.ascii_lowercase[: len(options)]
        texts = {n for n, option in enumerate(options) if option == written}
        texts = texts or {n for n, option in enumerate(options) if plain(option) == word}
        if word in self._own:
            places = {int(self._own[word])}
        elif way == "text":
            places = texts
        elif _WHOLE.fullmatch(word):
            places = {int(word) - first}
            self._all_texts &= bool(texts)
            self._two_ways |= not way and bool(texts - places)
        else:
            places = texts | {n for n, letter in enumerate(letters) if letter == word.strip("().")}
        if len({options[place] for place in places if 0 <= place < len(options)}) == 1:
            return str(min(places))
        if way == "text":
            raise self._refusal(written, f"is not the text of one of the options: {one_line(' | '.join(options), 200)}")
        if len(places) > 1:
            raise self._refusal(written, "could mean two of the options. If it is one's text, add --label-is text.")
        numbers = ", ".join(str(first + place) for place in range(len(options)))
        advice = "Say how labels name an option with --label-is index-from-1 or --label-is text."
        raise self._refusal(written, f"is not one of {numbers}. {advice}")

    def _refusal(self, written: str, advice: str) -> Refused:
        return Refused(f"{one_line(written, 40)!r} in column {self._column!r} {advice}")


def plain(text: str) -> str:
    """Spreadsheets write TRUE for true, and data frames 1.0 for 1."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(unicodedata.normalize("NFKC", text).lower().split()))


def _squeezed(word: str) -> str:
    return re.sub(r"[\s_()\[\]-]+(?!\d)|(?<=\w)[\s_-]", "", word)


def _usual(task: Task, found: Mapping[str, str]) -> dict[str, str]:
    tables = [_USUAL.get(task.name, {})]
    if task.name == "verify" and not _NEGATIVE.search("_".join(split_words(found["label"]))):
        tables.append(_YES_NO)
    usual = {word: label for table in tables for label, words in table.items() for word in words.split()}
    if task.name == "pairwise":
        # The columns' own names come first. Under output_1 and output_2, the labels 1 and 2 are not in doubt.
        columns = {side: found.get(f"answer_{side}") or found[f"conversation_{side}"] for side in "ab"}
        names = {_squeezed(plain_name(column)): side for side, column in columns.items()}
        endings = {name[-1:]: side for name, side in names.items()}
        usual |= names | (endings if endings.keys() == {"1", "2"} else {})
    return usual


def with_classes(task: Task, layout: Layout, seen: Collection[str] | None = None) -> Task:
    """The task with the operator's classes, or else with those `seen` in the file."""
    if task.name != "classify":
        if layout.classes:
            raise Refused(f"--classes and --ratings are for classify, not {task.name}.")
        return task
    classes, ratings = [checked_name(plain(name), "A class") for name in layout.classes], layout.ratings
    if not classes:
        if seen is None:
            return task
        classes, ratings = sorted(seen), {*seen} <= {*ONE_TO_FIVE} and len(seen) > 2
        if ratings:
            classes = list(ONE_TO_FIVE)
        elif len(classes) > 2 and all(map(_WHOLE.fullmatch, classes)):
            numbers = sorted(classes, key=int)
            raise Refused(
                "The labels are numbers. Say whether they are in order: "
                f"--ratings {numbers[0]}-{numbers[-1]} if so, else --classes {','.join(numbers)}"
            )
    if not 2 <= len(classes) == len({*classes}) <= MAX_CLASSES:
        raise Refused(f"classify needs 2 to {MAX_CLASSES} different classes, not {one_line(', '.join(classes), 200)}.")
    return shaped(task.name, task.shown, classes, ratings)
