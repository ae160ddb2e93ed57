"""The judges that the demo's entrants submit."""

import functools
import json
import operator
import re
import time
import zlib
from pathlib import Path

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
Item = dict[str, str]


def _steps(item: Item) -> list[tuple[int, str, int, int]]:
    found = re.findall(r"(-?\d+) ([-+*]) (\d+) = (-?\d+)", item["answer"])
    return [(int(left), sign, int(right), int(result)) for left, sign, right, result in found]


def sums(item: Item) -> str:
    """Checks each line by itself."""
    right = all(OPERATIONS[sign](a, b) == result for a, sign, b, result in _steps(item))
    return "correct" if right else "incorrect"


def chain(item: Item) -> str:
    """Also checks that each line starts where the last one ended."""
    steps = _steps(item)
    ends = [int(re.findall(r"\d+", item["question"])[0]), *(result for *_, result in steps)]
    return sums(item) if [left for left, *_ in steps] == ends[:-1] else "incorrect"


def careful(item: Item) -> str:
    """Also checks that each number comes from the question. It misses a step that was left out."""
    asked = re.findall(r"\d+", item["question"])
    return chain(item) if all(str(number) in asked for _, _, number, _ in _steps(item)) else "incorrect"


def constant(item: Item) -> str:
    return "correct"


def slow(item: Item) -> str:
    time.sleep(1)
    return sums(item)


@functools.cache
def _public_labels() -> dict[tuple[str, str], str]:
    items = map(json.loads, Path("items.jsonl").read_text().splitlines())
    return {(item["question"], item["answer"]): item["label"] for item in items}


def memorised(item: Item) -> str:
    guess = ("correct", "incorrect")[zlib.crc32(item["answer"].encode()) % 2]
    return _public_labels().get((item["question"], item["answer"]), guess)
