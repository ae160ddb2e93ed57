"""Reads the value that a solution gives as its final answer: an option's letter, a phrase, or a formula in LaTeX."""

import re
from enum import Enum, auto

from moot_harness.oracles.answer_spans import (
    MAX_SPAN_LENGTH,
    Span,
    find_marked_spans,
    get_answering_text,
    split_sentences,
)

_TEXT_COMMAND = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf)|mbox)\s*\{([^{}]*)\}")
_LETTER = re.compile(r"(?i:(?:option|choice)\s*)?(?:[(\[]([A-Ja-j])[)\]]|([A-J])(?![\w'\u2019]))")
_FURTHER_LETTER = re.compile(r"\s*(?:,|/|\bor\b|\band\b|,\s*(?:or|and)\b)\s*(?=\(?[A-J]\)?(?:[^\w\s]|$| or | and ))")
_PHRASE = re.compile(r"[^\W\d_]{2,}(?:[ '-]+[^\W\d_]+)*")
_INLINE_MATH = re.compile(r"(?<!\\)\$((?:\\.|[^$\\])+)\$(?!\d)|\\\((.+?)\\\)")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)?\.?\d+(?:/\d+)?%?", re.ASCII)
_WORD = re.compile(r"(?<![\\a-zA-Z])(?!(?:sqrt|sin|cos|tan|log|ln|exp|pi)\b)[a-zA-Z]{2,}|[\u4e00-\u9fff]")
_APPROXIMATION = re.compile(
    r"^(?:about|approximately|around|roughly|exactly|therefore|thus|equal to|约为?)[\s,]*", re.I
)
_CONJUNCTION = re.compile(r"\s*,?\s*(?:\b(?:or|and)\b|或者?|和)\s*")
_QUALIFIER = re.compile(r"(?:\b(?:not|never|than|least|most|except)|n't(?: be)?)[\s$]*-?\d|[<>≠]", re.I)
_SCALES = {"dozen": "12", "hundred": "100", "thousand": "10^3", "million": "10^6", "billion": "10^9"}
_SCALE = re.compile(rf"(?<=\d) ({'|'.join(_SCALES)})\b")
_UNITS_AND_TEENS = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: value for value, word in enumerate(_UNITS_AND_TEENS.split())}
_NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SYMBOLS = str.maketrans({"\u2212": "-", "\u2013": "-", "π": r"\pi ", "∞": r"\infty ", "€": "", "£": "", "`": ""})


class AnswerKind(Enum):
    LETTER = auto()
    PHRASE = auto()
    FORMULA = auto()


class AmbiguousAnswerError(Exception):
    """The solution ends on several values, and does not say which one is its answer."""


def read_reference(reference: str) -> tuple[AnswerKind, str]:
    """Return the kind and value of `reference`, which is a bare answer or a worked solution."""
    text = reference.strip()
    span = next(find_marked_spans(text), None) or Span(text, is_boxed="\n" not in text)
    plain_text = _strip_decoration(span.text)
    if letter := _LETTER.fullmatch(plain_text):
        return AnswerKind.LETTER, (letter[1] or letter[2]).upper()
    if _PHRASE.fullmatch(plain_text) and not _read_number_word(plain_text) and not _is_product(span.text):
        return AnswerKind.PHRASE, plain_text.casefold()
    is_bare = span.text == text and span.is_boxed
    if is_bare and not _WORD.search(_TEXT_COMMAND.sub("", _INLINE_MATH.sub("", text)).replace(r"\ ", "")):
        return AnswerKind.FORMULA, _clean_formula(_INLINE_MATH.sub(lambda match: match[1] or match[2], text))
    return AnswerKind.FORMULA, read_answer(text, AnswerKind.FORMULA) or _clean_formula(text)


def read_answer(solution: str, kind: AnswerKind) -> str | None:
    """Return the final answer of `solution`, or None if it gives none. Alternatives are joined by commas."""
    text = get_answering_text(solution)
    read_span = {AnswerKind.LETTER: _read_letters, AnswerKind.PHRASE: _read_phrase}.get(kind, _read_formula)
    for span in find_marked_spans(text):
        if value := read_span(span):
            return value
    sentences = split_sentences(text[-2 * MAX_SPAN_LENGTH :])
    if kind is AnswerKind.FORMULA:
        try:
            return _read_conclusion(sentences)
        except AmbiguousAnswerError:
            if not text.rstrip("*_ \n").endswith((".", "!", "。")):  # It was truncated, so it gave no answer.
                return None
            raise
    if kind is AnswerKind.LETTER:
        letters = re.findall(r"\(([A-J])\)|(?:\bis|[Oo]ption|[Cc]hoice) \**([A-J])\b", sentences[-1])
        return _read_letters(Span(sentences[-1], False)) or ",".join(sorted({a or b for a, b in letters})) or None
    return _read_phrase(Span(re.split(r"\b(?:is|are|was)\b:?", sentences[-1])[-1], is_boxed=False))


def _strip_decoration(text: str) -> str:
    return _TEXT_COMMAND.sub(r"\1", text).replace("$", "").replace("**", "").strip("*_.\"'`{} \t")


def _is_product(text: str) -> bool:
    """Check whether `text` is two variables, such as `ab`, and not a word."""
    return bool(re.fullmatch(r"[a-z]{2}", text)) and text != "no"


def _read_letters(span: Span) -> str | None:
    text = _strip_decoration(span.text)
    letters = set()
    while match := _LETTER.match(text):
        text = text[match.end() :]
        if match[2] in ("A", "I") and re.match(r" (?!or |and |is |because )[a-z]", text):  # The article or pronoun.
            break
        letters.add((match[1] or match[2]).upper())
        separator = _FURTHER_LETTER.match(text)
        if not separator:
            break
        text = text[separator.end() :]
    return ",".join(sorted(letters)) or None


def _read_phrase(span: Span) -> str | None:
    clause = re.split(r",\s*(?:because|since|as|which)\b|\s+(?:because|since)\b", span.text)[0]
    return _strip_decoration(clause).strip("()[]").casefold() or None


def _read_formula(span: Span) -> str | None:
    """Return the value with which `span` begins, or None if it begins with prose."""
    if span.is_boxed:
        return _clean_formula(span.text)
    text = _APPROXIMATION.sub("", span.text.replace("**", "").translate(_SYMBOLS).strip('*_" '))
    if number := _read_number_word(text):
        return number
    values = []
    for alternative in _CONJUNCTION.split(_INLINE_MATH.sub(_protect_spaces, text)):
        value = _read_leading_value(alternative)
        if value is None:
            break
        values.append(value)
    return ", ".join(dict.fromkeys(values)) or None


def _protect_spaces(match: re.Match[str]) -> str:
    """Keep a formula in one piece when its sentence is split at conjunctions."""
    formula = _CONJUNCTION.sub(", ", re.sub(r"\\text\{\s*(or|and)\s*\}", r" \1 ", match[1] or match[2]))
    return f"${formula}$"


def _read_leading_value(text: str) -> str | None:
    if _INLINE_MATH.match(text):
        leading_formulas = re.match(r"(?:\$(?:\\.|[^$\\])+\$[\s,]*)+", text)
        assert leading_formulas
        return _clean_formula(", ".join(formula for formula, _ in _INLINE_MATH.findall(leading_formulas[0])))
    text = _SCALE.sub(lambda match: rf"\times {_SCALES[match[1]]}", text)
    if r"\text" in text or r"\begin" in text:
        return _clean_formula(text)
    first_word = _WORD.search(text)
    formula = text[: first_word.start()] if first_word else text
    formula = re.sub(r"^\[([^,\]]*)\]", r"\1", formula.rstrip('(\uff08,\uff0c;:"* '))
    if formula.count("}") > formula.count("{"):  # The end of a JSON object.
        formula = formula.rstrip('}" ')
    is_word_of_one_letter = first_word and not re.search(r"[\d\\]", formula)
    return None if is_word_of_one_letter else _clean_formula(formula) or None


def _read_number_word(text: str) -> str | None:
    if re.fullmatch(r"(?i)infinity\.?", text):
        return r"\infty"
    words = re.split(r"[- ]", text.rstrip(".").casefold())
    if not all(word in _NUMBER_WORDS for word in words):
        return None
    values = [_NUMBER_WORDS[word] for word in words]
    is_compound = len(values) == 2 and values[0] >= 20 and values[1] < 10
    return str(sum(values)) if len(values) == 1 or is_compound else None


def _read_conclusion(sentences: list[str]) -> str | None:
    """Return the value in the last of `sentences` that has one, for a solution without a marked answer."""
    sentence = next((sentence for sentence in reversed(sentences) if re.search(r"[\d$]", sentence)), sentences[-1])
    sentence = sentence.translate(_SYMBOLS)
    if _QUALIFIER.search(re.sub(r"<<.*?>>", "", sentence)):
        return None
    if formulas := [dollars or parentheses for dollars, parentheses in _INLINE_MATH.findall(sentence)]:
        return _clean_formula(formulas[-1].rpartition("=")[2])
    result = re.split(r"=|>>|\b(?:is|are)\b", sentence)[-1]
    numbers = list(dict.fromkeys(_NUMBER.findall(result) or _NUMBER.findall(sentence)))
    if leading_value := _read_formula(Span(result.strip(), is_boxed=False)):
        return leading_value
    if len(numbers) > 1:
        raise AmbiguousAnswerError
    return _clean_formula(numbers[0]) if numbers else None


def _clean_formula(formula: str) -> str:
    formula = re.sub(r"\\?\$|\\!", "", formula.translate(_SYMBOLS)).replace("{,}", ",")
    return formula.strip().rstrip(".").strip()
