"""Split an answer's text into blocks of code: in fences, in tags, or between lines of prose."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from moot_runner.verdicts import split_thinking

_END_TOKEN = re.compile(
    r"<\|(?:endoftext|end_of_text|im_end|eot_id|eom_id|EOT|end|return|file_sep)\|>|<end_of_turn>"
    r"|<\uff5cend\u2581of\u2581sentence\uff5c>|(?:</s>|<eos>)(?=\s*\Z)"
)
_OPENING_FENCE = re.compile(
    r"```(?:(?P<inline_tag>python3?|py|cpp|c\+\+) )?(?P<inline_code>[^`\n]+)```"
    r"|(?P<fence>(?<!`)`{3,}+|(?<!~)~{3,}+)[ \t]*+(?P<tag>[\w+#-]*+)[^\n`]*+\n"
)
_TAG_PAIRS = (
    *((f"[{name}]", f"[/{name}]") for name in ("PYTHON", "CODE")),
    *((f"<{name}>", f"</{name}>") for name in ("code", "python", "solution", "answer")),
    ("[BEGIN]", "[DONE]"),
    (r"\begin{code}", r"\end{code}"),
)
_PROSE_START = re.compile(r"[A-Z]|[^\x00-\x7f]|[*`>-]|\d+\. |\[/?[A-Z]+\]|</?\w+>|\\end\{")
_STATEMENT_START = re.compile(r"[\w.]++[(\[]|[\w.]++(?:, *\w++)*+(?:: *[\w.]++(?:\[.*\])?)? *[-+*/|&]?=")
_MARKUP = re.compile(
    "|".join(["```", "~~~", *(re.escape(opening) for opening, _ in _TAG_PAIRS), f"^(?:{_PROSE_START.pattern})"]),
    re.MULTILINE,
)


class Block(NamedTuple):
    """`tag` is the language named after the opening fence, in lower case."""

    code: str
    tag: str = ""


def get_visible_text(answer: str) -> str:
    """Return `answer` without its thinking, and up to its end-of-text token."""
    text = split_thinking(answer)[1]
    if text and text != answer:
        # `split_thinking` strips the indentation of the first line, which a function body needs.
        preceding = answer[: answer.rfind(text)]
        indentation = preceding[len(preceding.rstrip(" \t")) :]
        if len(indentation) > 1 or preceding.endswith("\t"):
            text = indentation + text
    for token in _END_TOKEN.finditer(text):
        line_prefix = text[text.rfind("\n", 0, token.start()) + 1 : token.start()]
        is_in_string = line_prefix.count('"') % 2 or line_prefix.count("'") % 2
        if not is_in_string:
            text = text[: token.start()]
            break
    return text.replace("\r\n", "\n")


def may_have_markup(text: str) -> bool:
    """Check quickly whether `text` could contain a fence, a tag or a line of prose."""
    return _MARKUP.search(text) is not None


def split_fenced_blocks(text: str) -> tuple[list[Block], str]:
    """Return the fenced blocks of `text`, and `text` with a bare fence in the place of each."""
    blocks = []
    outside_parts = []
    offset = 0
    while opening := _OPENING_FENCE.search(text, offset):
        outside_parts.append(text[offset : opening.start()])
        offset = opening.end()
        if opening["inline_code"]:
            blocks.append(Block(opening["inline_code"], opening["inline_tag"] or ""))
            continue
        code_end, offset = _find_closing_fence(text, opening["fence"], offset)
        blocks.append(Block(text[opening.end() : code_end], opening["tag"].lower()))
    return blocks, "\n```\n".join([*outside_parts, text[offset:]])


def _find_closing_fence(text: str, fence: str, offset: int) -> tuple[int, int]:
    """Return the span of the first `fence` after `offset` that starts or ends a line, outside a docstring."""
    closings = re.compile(rf"^[ \t]*+{fence}|{fence}(?=[ \t]*$)", re.MULTILINE).finditer(text, offset)
    first_span = None
    for closing in closings:
        if not _ends_in_docstring(text[offset : closing.start()]):
            return closing.span()
        first_span = first_span or closing.span()
    return first_span or (len(text), len(text))


def _ends_in_docstring(code: str) -> bool:
    return bool(code.count('"""') % 2 or code.count("'''") % 2)


def find_tagged_blocks(text: str) -> Iterator[Block]:
    """Yield the text in each pair of tags, such as `[PYTHON]` and `[/PYTHON]`. The last closing tag may be absent."""
    for opening, closing in _TAG_PAIRS:
        for part in text.split(opening)[1:]:
            yield Block(part.partition(closing)[0])


def is_prose(line: str) -> bool:
    """Check whether `line` starts like a sentence, a list item or a tag, and not like a statement."""
    return bool(_PROSE_START.match(line)) and not _STATEMENT_START.match(line)


def split_at_prose(text: str) -> list[Block]:
    """Return the parts of `text` between its lines of prose."""
    parts: list[list[str]] = [[]]
    is_in_docstring = False
    for line in text.split("\n"):
        if is_prose(line) and not is_in_docstring:
            parts.append([])
        else:
            parts[-1].append(line)
            is_in_docstring ^= _ends_in_docstring(line)
    return [Block("\n".join(lines)) for lines in parts if any(map(str.strip, lines))]
