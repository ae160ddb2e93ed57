"""Search a large volume of text for a few hundred strings, however JSON, CSV or XML escaped them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_TEXT_BYTES = 4000
_GRAM_BYTES = 16
# A skeleton of this size contains an aligned gram wherever it starts. A shorter one must fill a whole cell or line.
MIN_DISTINCTIVE_BYTES = 2 * _GRAM_BYTES

_OVERLAP_BYTES = 6 * MAX_TEXT_BYTES  # JSON escapes one byte in at most 6.
_HASH_BITS = 22
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)
_ENCODINGS = ("utf-8", "cp1252", "cp1251", "gbk", "cp932")
_DELIMITERS = b"\t\r\n\"',;|<>"
_DELIMITER_TABLE = bytes.maketrans(_DELIMITERS, b" " * len(_DELIMITERS))
# Deleting "nrt" makes an escaped "\n" equal to a line break without a second pass.
_IGNORED_IN_CELLS = b" []\\nrt"
_IGNORED_IN_SKELETONS = _IGNORED_IN_CELLS + _DELIMITERS


class _Anchor(NamedTuple):
    """The `offset` of a gram in the `skeleton` of the text at `text_index`."""

    text_index: int
    skeleton: bytes
    offset: int


def get_skeleton(content: bytes) -> bytes:
    """Delete the bytes of `content` that differ between file formats: whitespace, delimiters and escapes."""
    return content.translate(None, _IGNORED_IN_SKELETONS)


class TextIndex:
    """An index of `texts`, each of at most `MAX_TEXT_BYTES`. A search takes the same time for any number of them."""

    def __init__(self, texts: Sequence[bytes]) -> None:
        self._anchors: dict[bytes, list[_Anchor]] = defaultdict(list)
        self._short_texts: list[tuple[int, list[bytes]]] = []
        all_skeletons = b"\n".join(map(get_skeleton, texts))
        for text_index, text in enumerate(texts):
            for skeleton, encoded in {get_skeleton(encoded): encoded for encoded in _list_encodings(text)}.items():
                if len(skeleton) >= MIN_DISTINCTIVE_BYTES:
                    start = _find_distinctive_slice(skeleton, all_skeletons)
                    for offset in range(start, start + _GRAM_BYTES):
                        gram = skeleton[offset : offset + _GRAM_BYTES]
                        self._anchors[gram].append(_Anchor(text_index, skeleton, offset))
                elif skeleton:
                    self._short_texts.append((text_index, _split_cells(encoded)))
        self._short_cells = {cell for _, cells in self._short_texts for cell in cells}
        self._is_anchor_hash = np.zeros(2**_HASH_BITS, np.bool_)
        self._is_anchor_hash[_hash_grams(b"".join(self._anchors))] = True

    def find_texts(self, chunks: Iterable[bytes]) -> set[int]:
        """Return the indices of the texts that the concatenation of `chunks` contains."""
        text_indices = set[int]()
        block = b""
        for chunk in chunks:
            block = block[-_OVERLAP_BYTES:] + chunk
            if self._anchors:
                text_indices |= self._find_long_texts(get_skeleton(block))
            if self._short_texts:
                text_indices |= self._find_short_texts(_split_cells(block))
        return text_indices

    def _find_long_texts(self, skeleton: bytes) -> set[int]:
        text_indices = set()
        positions = np.flatnonzero(self._is_anchor_hash[_hash_grams(skeleton)]) * _GRAM_BYTES
        for position in positions.tolist():
            for anchor in self._anchors.get(skeleton[position : position + _GRAM_BYTES], ()):
                if position >= anchor.offset and skeleton.startswith(anchor.skeleton, position - anchor.offset):
                    text_indices.add(anchor.text_index)
        return text_indices

    def _find_short_texts(self, cells: list[bytes]) -> set[int]:
        present_cells = self._short_cells.intersection(cells)
        if not present_cells:
            return set()
        candidates = [(index, needed) for index, needed in self._short_texts if present_cells.issuperset(needed)]
        joined_cells = _join_cells(cells) if any(len(needed) > 1 for _, needed in candidates) else b""
        return {index for index, needed in candidates if len(needed) == 1 or _join_cells(needed) in joined_cells}


def _list_encodings(text: bytes) -> list[bytes]:
    """Return `text` as it is, with each common style of JSON escapes, and in each common encoding that can hold it."""
    decoded = text.decode(errors="ignore")
    escaped = json.dumps(decoded)[1:-1]
    uppercase_escaped = re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda digits: digits[0].upper(), escaped)
    html_safe = re.sub("[<>&]", lambda character: f"\\u{ord(character[0]):04x}", decoded)  # as Go writes JSON
    encodings = [text, escaped.encode(), uppercase_escaped.encode(), html_safe.encode()]
    for encoding in _ENCODINGS:
        with suppress(UnicodeEncodeError):
            encodings.append(decoded.encode(encoding))
    return list(dict.fromkeys(encodings))


def _find_distinctive_slice(skeleton: bytes, all_skeletons: bytes) -> int:
    """Return the start of a slice of `skeleton` that is not part of a template, so that its grams are rare."""
    last_start = len(skeleton) - MIN_DISTINCTIVE_BYTES
    for eighth in (4, 8, 0, 6, 2, 7, 5, 3, 1):
        start = last_start * eighth // 8
        if all_skeletons.count(skeleton[start : start + MIN_DISTINCTIVE_BYTES]) <= 1:
            break
    return start


def _hash_grams(skeleton: bytes) -> NDArray[np.uint64]:
    """Hash each aligned gram of `skeleton` to `_HASH_BITS` bits."""
    words = np.frombuffer(skeleton, np.uint64, count=len(skeleton) // _GRAM_BYTES * 2)
    hashes: NDArray[np.uint64] = words[0::2] * _HASH_MULTIPLIERS[0] + words[1::2] * _HASH_MULTIPLIERS[1]
    return hashes >> np.uint64(64 - _HASH_BITS)


def _split_cells(content: bytes) -> list[bytes]:
    """Split `content` at each delimiter of any file format, and return the skeletons of the parts."""
    return re.sub(rb"\\[nrt]", b",", content).translate(_DELIMITER_TABLE, _IGNORED_IN_CELLS).split()


def _join_cells(cells: list[bytes]) -> bytes:
    return b" %s " % b" ".join(cells)
