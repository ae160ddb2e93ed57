"""A byte-level model to start from: counts of what follows the last few bytes, each order backed by the one below.

It works untrained, as a uniform guess. To train it, which takes seconds:

    python3 model.py /public/text.txt
"""

import gzip
import json
import sys
from array import array
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

ORDER = 4
DISCOUNT = 0.85
MOST_TEXT = 5_000_000
WEIGHTS = Path(__file__).with_name("counts.json.gz")
# By context, with a character for each byte: how often each byte came next.
COUNTS: dict[str, list[list[int]]] = json.loads(gzip.decompress(WEIGHTS.read_bytes())) if WEIGHTS.exists() else {}


def predict(histories: list[bytes]) -> "list[array[float]]":
    """For compression. For the bytes so far of each passage, return the 256 probabilities of its next byte.

    All histories are equally long, and empty when new passages begin. A NumPy array or a tensor will do too.
    """
    return [distribution(history[-ORDER:]) for history in histories]


def complete(item: dict[str, Any]) -> bytes:
    """For completion. Return the `length` bytes that follow `prefix`, as bytes or as text."""
    text: bytes = item["prefix"].encode()
    for _ in range(item["length"]):
        chances = distribution(text[-ORDER:])
        text += bytes([chances.index(max(chances))])
    return text[-item["length"] :]


@lru_cache(200_000)
def distribution(context: bytes) -> "array[float]":
    lower = distribution(context[1:]) if context else array("f", [1 / 256] * 256)
    if not (seen := COUNTS.get(context.decode("latin-1"))):
        return lower
    total = sum(count for _, count in seen)
    spare = DISCOUNT * len(seen) / total
    chances = array("f", [spare * chance for chance in lower])
    for byte, count in seen:
        chances[byte] += (count - DISCOUNT) / total
    return chances


def train(text: bytes) -> None:
    counts = defaultdict(list)
    for size in range(1, ORDER + 2):
        for gram, count in Counter(text[start : start + size] for start in range(len(text) - size + 1)).items():
            counts[gram[:-1].decode("latin-1")].append((gram[-1], count))
    WEIGHTS.write_bytes(gzip.compress(json.dumps(counts).encode(), 6))
    print(f"Wrote {WEIGHTS.name}: {len(counts):,} contexts from {len(text):,} bytes.")


if __name__ == "__main__":
    train(Path(sys.argv[1]).read_bytes()[:MOST_TEXT])
