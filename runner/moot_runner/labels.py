"""Match the text that follows a verdict marker to exactly one label. Both must be Unicode-normalized."""

import re
import unicodedata
from collections.abc import Sequence

EMPHASIS = "*_`~"
WRAPPING = EMPHASIS + " \t\r\n\"'\u2018\u2019\u201c\u201d[]()<>"

_SENTENCE_END = re.compile(rf"\n|[.!][{EMPHASIS}]*(?:\s|$)")
_END_TOKEN = re.compile(r"<\|[\w\u2581]{1,30}\|>|</s>|<eos>|<end_of_turn>|<turn\|>")
_BRACKETS = "\u300c\u300d\u3010\u3011"
_UNCERTAIN_SYMBOLS = "\U0001f914\U0001f937\u2753\u2754"
_NOUN = re.compile(r"(?i)(?:assistant|answer|response|output|option|model|rating|score)[ :#(\[]+")
_NUMBER = r"-?\d+(?:\.\d+)?"
_SCALE = re.compile(rf"(?i)(?:\.0+(?!\d))?(?: ?(?:/|\(?out of) ?(?P<maximum>{_NUMBER}))?")
_PREFERENCE = re.compile(r"(?i) is (?:better|the better (?:one|answer|response))\b")
_SEPARATOR = re.compile(r"(?i)\s*[,;:(\u2013\u2014]|\s+-+\s|--|\s+(?=(?:because|since)\b)")
_CAUSE = re.compile(r"(?i)(?:because|since|as)\b")
_HEDGE = re.compile(
    r"(?i)\b(?:but|however|(?:al)?though|yet|actually|wait|rather|instead|or|and|not|no(?=\s*[,.!-]|\s*$)|if|unless"
    r"|except|assuming|otherwise|maybe|perhaps|possibly|probably|partly|partially|mostly|unsure|uncertain|out of)\b"
)
_REVERSAL = re.compile(r"(?i)\b(?:but|however|(?:al)?though|yet|actually|wait|or|maybe|perhaps|possibly)\b")


def match_exact_label(statement: str, labels: Sequence[str]) -> str | None:
    """Return the label that is the whole first sentence of `statement`, ignoring case, quotes and emphasis."""
    sentence = _strip_wrapping(_get_first_sentence(statement))
    matching = [label for label in labels if _strip_wrapping(label) == sentence]
    if len(matching) > 1:
        # Labels such as "<5" and ">5" differ only in characters that `_strip_wrapping` removes.
        line = statement.partition("\n")[0].strip().rstrip(".").casefold()
        matching = [label for label in matching if label.casefold() == line]
    return matching[0] if matching else None


def match_annotated_label(statement: str, labels: Sequence[str]) -> str | None:
    """Return the label that begins `statement`, if the rest of the sentence does not qualify it.

    A noun may precede the label ("Assistant B"). Its scale ("4/5"), a symbol or a reason may follow it.
    """
    sentence = _END_TOKEN.split(_get_first_sentence(statement).partition("\u3002")[0], maxsplit=1)[0]
    sentence = "".join(character for character in sentence if not _is_decoration(character)).strip(WRAPPING + ".!")
    noun = _NOUN.match(sentence)
    labels_by_text = {_strip_decoration(label): label for label in labels}
    if len(labels_by_text) < len(labels) or "" in labels_by_text:
        return None
    for text in [sentence, sentence[noun.end() :]] if noun else [sentence]:
        prefixes = [label for label in labels_by_text if text[: len(label)].casefold() == label]
        if prefixes:
            label = max(prefixes, key=len)
            if _is_unqualified(text[: len(label)], text[len(label) :], list(labels_by_text)):
                return labels_by_text[label]
    return None


def _is_unqualified(written_label: str, suffix: str, labels: list[str]) -> bool:
    """Return whether `suffix`, the rest of the sentence after `written_label`, leaves that label's meaning intact."""
    is_numeric = all(re.fullmatch(_NUMBER, label) for label in labels)
    if is_numeric and (scale := _SCALE.match(suffix)):
        if scale["maximum"] and not _is_scale_maximum(scale["maximum"], labels):
            return False
        suffix = suffix[scale.end() :]
    elif len(written_label) == 1 and (preference := _PREFERENCE.match(suffix)):
        suffix = suffix[preference.end() :]
    suffix = suffix.lstrip("\"'\u2019\u201d])>")
    if not suffix.strip():
        return True
    separator = _SEPARATOR.match(suffix)
    if separator is None:
        return False
    rival = _NUMBER if is_numeric else _get_rival_pattern(written_label, labels)
    return _is_plain_reason(suffix[separator.end() :].strip(WRAPPING), re.compile(rf"(?<!\w)(?:{rival})(?!\w)"))


def _is_scale_maximum(maximum: str, labels: list[str]) -> bool:
    values = [float(label) for label in labels]
    # The options of a `choice` item count from 0, and "1/2" or "2/3" there names two of them.
    may_be_options = min(values) == 0 and max(values) < 5
    return float(maximum) == max(values) and not may_be_options


def _get_rival_pattern(written_label: str, labels: list[str]) -> str:
    """Return a pattern for the other labels. After an uppercase "B", a lowercase "a" is the article."""
    rivals = [label for label in labels if label != written_label.casefold()]
    patterns = [
        re.escape(label.upper()) if len(label) == 1 and written_label.isupper() else f"(?i:{re.escape(label)})"
        for label in rivals
    ]
    return "|".join(patterns) or "(?!)"


def _is_plain_reason(reason: str, rival: re.Pattern[str]) -> bool:
    """Return whether `reason` only justifies the label. It may mention a `rival` label, but not assert one."""
    if _HEDGE.match(reason) or "?" in reason:
        return False
    reversal = _REVERSAL.search(reason)
    if reversal and rival.search(reason, reversal.end()):
        return False
    if _CAUSE.match(reason):
        return True
    # A rival is only mentioned if it modifies a noun: "incorrect - the correct sum is 12".
    for mention in rival.finditer(reason):
        has_article = reason[max(mention.start() - 5, 0) : mention.start()].casefold().split()[-1:] in (["the"], ["a"])
        following = reason[mention.end() : mention.end() + 2]
        if not (has_article and following[:1] == " " and following[1:].isalpha()):
            return False
    return True


def _get_first_sentence(statement: str) -> str:
    return _SENTENCE_END.split(statement.lstrip(WRAPPING), maxsplit=1)[0]


def _strip_wrapping(text: str) -> str:
    return text.strip(WRAPPING + ".!").casefold()


def _strip_decoration(label: str) -> str:
    return _strip_wrapping("".join(character for character in label if not _is_decoration(character)))


def _is_decoration(character: str) -> bool:
    """Return whether `character` is emphasis, a CJK bracket or an emoji. An emoji that expresses doubt is not."""
    if character in "*`" or character in _BRACKETS:
        return True
    return unicodedata.category(character) == "So" and character not in _UNCERTAIN_SYMBOLS
