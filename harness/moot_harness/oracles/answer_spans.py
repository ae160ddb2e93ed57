"""Finds the spans of a worked solution that may state its final answer. It never sees the reference."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from moot_runner.verdicts import split_thinking

MAX_SPAN_LENGTH = 1000
MAX_SPAN_COUNT = 50
_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\s*\{")
_MARKER = re.compile(
    rf"{_BOX.pattern}|^[ \t]*(?:####|A:)|(?i:<answer>|\banswers?[*_\" ]*(?::|(?:is|are)\b[*_ ]*:?))"
    r"|答案[是为]?\s*[:\uff1a]?",
    re.MULTILINE,
)
# A base model often goes on to invent the next problem, and a chat model to explain what it has answered.
_NEXT_SECTION = re.compile(
    r"^[ \t#*]*(?:Question|Problem|Q|User|Human|Explanation|问题|问)(?: ?\d+)?[* ]*(?:[:\uff1a]|$)"
    r"|(?<=[.!] )(?:Question|Problem)(?: ?\d+)?:",
    re.MULTILINE,
)
_END_OF_TEXT = re.compile(r"</s>|<\|(?:endoftext|im_end|eot_id|end)\|>|<end_of_turn>")
_DISPLAY_MATH = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<!\d)[.!?](?=\s)|(?<=\d)\.(?=\s)|。|</answer>|,\s*\"\w+\"\s*:|\n")
_LIST_ITEM = re.compile(r"\d+[.)] +[*_]*[A-Z][^\n]*\n\s*\d+[.)] ")
_BOX_SEPARATOR = re.compile(r"[\s$,]*(?:\\text\{)?[\s$]*(?:and|or|,)[\s$}]*(?:[a-z]\s*=\s*)?")


class Span(NamedTuple):
    """A box delimits its `text` exactly. After any other marker, `text` is a sentence."""

    text: str
    is_boxed: bool


def get_answering_text(solution: str) -> str:
    """Return `solution` without its thinking, and without what follows the section that first gives an answer."""
    _, text = split_thinking(solution.replace("\r", ""))
    text = _END_OF_TEXT.split(text, maxsplit=1)[0]
    first_marker = _MARKER.search(text)
    next_section = first_marker and _NEXT_SECTION.search(text, first_marker.end())
    return text[: next_section.start()] if next_section else text


def find_marked_spans(text: str) -> Iterator[Span]:
    """Yield what follows each answer marker in `text`, from the last marker back."""
    markers = list(_MARKER.finditer(text))[-MAX_SPAN_COUNT:]
    for index in reversed(range(len(markers))):
        if _BOX.match(markers[index][0]):
            boxes = _read_adjacent_boxes(text, markers[: index + 1])
            if boxes:
                yield Span(", ".join(boxes), is_boxed=True)
            continue
        start = markers[index].end()
        following_text = text[start : start + MAX_SPAN_LENGTH].lstrip("*_: \t\n")
        if not _LIST_ITEM.match(following_text):
            yield Span(split_sentences(following_text)[0], is_boxed=False)


def split_sentences(text: str) -> list[str]:
    """Split `text` into at least one sentence. Display math becomes inline math."""
    inline_text = _DISPLAY_MATH.sub(lambda match: f"${' '.join((match[1] or match[2]).split())}$", text)
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(inline_text + "\n")]
    return [sentence for sentence in sentences if sentence] or [""]


def _read_adjacent_boxes(text: str, markers: list[re.Match[str]]) -> list[str]:
    """Return the content of the box at the last of `markers`, after those that "and", "or" or a comma join to it."""
    boxes: list[str] = []
    next_start = None
    for marker in reversed(markers):
        content = _read_braces(text, marker.end()) if _BOX.match(marker[0]) else None
        if not content:
            break
        box_end = marker.end() + len(content) + 1
        if next_start is not None and not _BOX_SEPARATOR.fullmatch(text, box_end, next_start):
            break
        boxes.insert(0, content.strip())
        next_start = marker.start()
    return list(dict.fromkeys(boxes))


def _read_braces(text: str, start: int) -> str | None:
    """Return the text from `start` up to the brace that closes the one before `start`."""
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[start : start + MAX_SPAN_LENGTH]):
        if brace[0] == "{":
            depth += 1
        elif brace[0] == "}":
            depth -= 1
        if depth == 0:
            return text[start : start + brace.start()]
    return None
