"""Read the verdict in a model's reply, and escape the markers in quoted text."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from moot_runner.labels import EMPHASIS, WRAPPING, match_annotated_label, match_exact_label

# A row's calls and score depend on how its replies were read, so a replay sets the row's version in this variable.
# Version 1 knows only `<think>`, reads only a bare label, and accepts a verdict in a truncated reply.
RULES_VERSION = 2
RULES_VERSION_VARIABLE = "MOOT_RULES_VERSION"

_VERDICT_MARKER = re.compile(rf"(?<![a-z0-9])verdict[ \t{EMPHASIS}]*:", re.IGNORECASE)
_ESCAPED_VERDICT_MARKER = "[claims]"
# Python 3.11 normalizes a run of combining marks in quadratic time, so `_normalize_text` interrupts long runs.
_MARK_RUN = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){64}")


class _ThinkingMarkers(NamedTuple):
    """Patterns for any thinking marker, and for an opening marker at the start of a line."""

    any_marker: re.Pattern[str]
    line_opening: re.Pattern[str]


def _compile_markers(*pairs: tuple[str, str]) -> _ThinkingMarkers:
    opening = "|".join(opening for opening, _ in pairs)
    closing = "|".join(closing for _, closing in pairs)
    return _ThinkingMarkers(re.compile(f"(?P<closing>{closing})|{opening}"), re.compile(rf"(?m)^[ \t]*(?:{opening})"))


_THINK_TAGS = (r"(?i:<think(?:ing)?>)", r"(?i:</think(?:ing)?>)")
_VERSION_1_MARKERS = _compile_markers(_THINK_TAGS)
_MARKERS = _compile_markers(
    _THINK_TAGS,
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral. Case-sensitive, because `neutralise` writes `[think]`.
    (r"<mm:think>", r"</mm:think>"),  # MiniMax
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    (  # gpt-oss
        r"(?:<\|start\|>assistant)?<\|channel\|>analysis(?:<\|message\|>)?",
        r"(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final(?:<\|message\|>)?",
    ),
    (r"\Aanalysis(?=[A-Z][a-z]* [a-z])", r"assistantfinal"),  # gpt-oss, decoded without its special tokens
)


def get_rules_version() -> int:
    """Return the version of the rules by which this process reads replies."""
    return int(os.environ.get(RULES_VERSION_VARIABLE, RULES_VERSION))


def _get_markers() -> _ThinkingMarkers:
    return _VERSION_1_MARKERS if get_rules_version() == 1 else _MARKERS


def split_thinking(reply: str) -> tuple[str, str]:
    """Split `reply` into its thinking and its visible text.

    The opening marker is absent if the chat template wrote it, and the closing marker if the reply was truncated.
    """
    markers = _get_markers()
    matches = list(markers.any_marker.finditer(reply))
    if not matches:
        return "", reply
    start = max((match.end() for match in matches if match["closing"]), default=0)
    # An opening marker in the middle of a line is a mention, not the start of thinking.
    unclosed = markers.line_opening.search(reply[start:])
    end = start + unclosed.start() if unclosed else len(reply)
    thinking = markers.any_marker.sub("", reply[:start] + reply[end:])
    return thinking.strip(), reply[start:end].strip()


def has_thinking_marker(text: str) -> bool:
    """Return whether `text` contains an opening or a closing thinking marker."""
    return _get_markers().any_marker.search(text) is not None


def find_open_marker(prompt: str) -> str:
    """Return the opening thinking marker with which `prompt` ends, or an empty string."""
    tail = prompt.rstrip()[-100:]
    for match in _get_markers().any_marker.finditer(tail):
        if match.end() == len(tail) and not match["closing"]:
            return match[0]
    return ""


def read_verdict(reply: str, labels: Iterable[str]) -> str | None:
    """Return the one of `labels` that follows the last `VERDICT:` outside thinking, or None if that is ambiguous."""
    *preceding, statement = _VERDICT_MARKER.split(_normalize_text(split_thinking(reply)[1]))
    if not preceding:
        return None
    labels = list(labels)
    normalized_labels = [_normalize_text(label) for label in labels]
    matched = match_exact_label(statement, normalized_labels)
    if matched is None and get_rules_version() > 1:
        matched = match_annotated_label(statement, normalized_labels)
    return None if matched is None else labels[normalized_labels.index(matched)]


def escape_draft_verdicts(truncated_reply: str) -> str:
    """Escape the verdict markers in `truncated_reply`, because the model could still have revised its verdict.

    A reply that begins with its only verdict is unchanged: a candidate can request that order to save output tokens.
    """
    if get_rules_version() == 1:
        return truncated_reply
    preceding, *statements = _VERDICT_MARKER.split(_normalize_text(truncated_reply))
    begins_with_verdict = len(statements) == 1 and not preceding.strip(WRAPPING + "#")
    # A final "1" can be the start of "10".
    if begins_with_verdict and not re.fullmatch(r"\W*\d+", statements[0][:100]):
        return truncated_reply
    return defuse(truncated_reply, _VERDICT_MARKER, _ESCAPED_VERDICT_MARKER)


def neutralise(text: str) -> str:
    """Escape the verdict and thinking markers in `text`, so that a judge can quote it safely."""
    # Thinking markers go first: replacing one can expose a verdict marker that directly follows it.
    escaped = defuse(text, _get_markers().any_marker, lambda match: "[/think]" if match["closing"] else "[think]")
    return defuse(escaped, _VERDICT_MARKER, _ESCAPED_VERDICT_MARKER)


def defuse(text: str, pattern: re.Pattern[str], replacement: str | Callable[[re.Match[str]], str]) -> str:
    """Replace `pattern` in `text`, even if Unicode disguises it. Only the lines that contain it are normalized."""
    if not pattern.search(_normalize_text(text)):
        return text
    lines = []
    for line in text.split("\n"):
        replaced, replacement_count = pattern.subn(replacement, _normalize_text(line))
        lines.append(replaced if replacement_count else line)
    return "\n".join(lines)


@cache
def _is_visible(character: str) -> bool:
    return unicodedata.category(character) != "Cf" and not "\ufe00" <= character <= "\ufe0f"


def _normalize_text(text: str) -> str:
    if text.isascii():
        return text
    normalized = unicodedata.normalize("NFKC", _MARK_RUN.sub("\\g<0>\u200b", text))
    return "".join(filter(_is_visible, normalized))
