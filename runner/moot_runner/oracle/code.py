"""Extract the programs that an answer offers as its solution."""

import re
from collections.abc import Collection
from textwrap import dedent
from typing import NamedTuple

from moot_runner.oracle.blocks import (
    Block,
    find_tagged_blocks,
    get_visible_text,
    is_prose,
    may_have_markup,
    split_at_prose,
    split_fenced_blocks,
)
from moot_runner.oracle.languages import CPP, PYTHON, PYTHON_TAGS, RUNNABLE_LANGUAGES, detect_language, is_python

MAX_PROGRAM_COUNT = 4
_DEFINITION = re.compile(r"^(?:async def|def|class) +(\w+)|^(\w+) *=", re.MULTILINE)
_HELPER_STATEMENT = re.compile(r"^(?:def|class|import|from) ", re.MULTILINE)
_FENCE_LINE = re.compile(r"^[ \t]*```(.*)", re.MULTILINE)
_CPP_START = re.compile(
    r"^[ \t]*(?:#[ \t]*(?:include|pragma|define|if|ifn?def)\b|/[/*]|(?:using|typedef|template|const|int|struct)\b)",
    re.MULTILINE,
)
# What distinguishes a program from a fragment or an example. In any other language, each block counts as a program.
_PROGRAM_PATTERNS = {PYTHON: r"print *\(|stdout", CPP: r"\bmain\s*\("}


class Program(NamedTuple):
    """`helpers` are the answer's other blocks, which may define names that `code` uses."""

    code: str
    helpers: tuple[str, ...] = ()
    language: str = PYTHON


def extract_definitions(answer: str, prefix: str, required_names: Collection[str]) -> list[Program]:
    """Return the Python blocks that define the most of `required_names`, or else a block that continues `prefix`."""
    text = get_visible_text(answer)
    # If the whole text compiles, any fence or tag is in a string or a comment.
    if not may_have_markup(text) or is_python(text, prefix):
        return [Program(text)]
    groups = _group_blocks(text, prefix)
    for group in groups:
        sources = [dedent(block.code) for block in group if block.tag in PYTHON_TAGS]
        counts = [len(_find_defined_names(source).intersection(required_names)) for source in sources]
        if max_count := max(counts, default=0):
            solutions = [source for source, count in zip(sources, counts, strict=True) if count == max_count]
            helpers = [source for source in sources if source not in solutions and _HELPER_STATEMENT.search(source)]
            return _select_last([Program(source, tuple(helpers)) for source in solutions])
    # A function body keeps its indentation.
    return [Program(_select_longest(groups).code)]


def extract_programs(answer: str) -> list[Program]:
    """Return the whole programs in `answer`. One in a language that cannot be run is returned only if all are."""
    text = get_visible_text(answer)
    if is_python(text):
        return [_create_program(Block(text))]
    if _CPP_START.match(text.lstrip("\n\ufeff")) and detect_language(text) == CPP:
        # The answer starts with code, so a fence can only close it.
        return [Program(_trim_cpp(text.partition("\n```")[0]), language=CPP)]
    groups = _group_blocks(text, "")
    unsupported_programs = []
    for group in groups:
        programs = [_create_program(block) for block in group]
        unsupported_programs += [program for program in programs if program.language not in RUNNABLE_LANGUAGES]
        if runnable_programs := list(filter(_is_runnable, programs)):
            return _select_last(runnable_programs)
    return unsupported_programs[:1] or [_create_program(_select_longest(groups))]


def _group_blocks(text: str, prefix: str) -> list[list[Block]]:
    """Return the blocks of `text` in groups of decreasing precedence: fenced, tagged and unmarked."""
    if _lacks_opening_fence(text, prefix):
        text = "```\n" + text
    fenced_blocks, remainder = split_fenced_blocks(text)
    # Only Python is split at prose: a line of C++ can resemble a sentence.
    unmarked_blocks = [Block(_trim_cpp(remainder))] if _is_cpp(remainder) else split_at_prose(remainder)
    groups = [fenced_blocks, list(find_tagged_blocks(remainder)), unmarked_blocks]
    return list(filter(None, groups)) or [[Block(text)]]


def _lacks_opening_fence(text: str, prefix: str) -> bool:
    """Check whether the first fence of `text` closes a block, as it does if the prompt ended with the opening one."""
    fences = list(_FENCE_LINE.finditer(text))
    if len(fences) % 2 == 0 or fences[0][1].strip():
        return False
    code = text[: fences[0].start()]
    return bool(re.search(r"[=(]|\breturn\b", code)) and is_python(code, prefix)


def _is_cpp(text: str) -> bool:
    return "{" in text and detect_language(text) == CPP


def _trim_cpp(text: str) -> str:
    """Remove the prose before the first line of C++ in `text`, and after its last closing brace."""
    start = _CPP_START.search(text)
    code, brace, trailer = text[start.start() if start else 0 :].rpartition("}")
    if "/*" not in trailer and any(map(is_prose, trailer.split("\n"))):
        trailer = "\n"
    return code + brace + trailer


def _create_program(block: Block) -> Program:
    code = dedent(block.code)
    return Program(code, language=detect_language(code, block.tag))


def _is_runnable(program: Program) -> bool:
    pattern = _PROGRAM_PATTERNS.get(program.language)
    return bool(pattern and re.search(pattern, program.code))


def _find_defined_names(source: str) -> set[str]:
    return {defined or assigned for defined, assigned in _DEFINITION.findall(source)}


def _select_last(programs: list[Program]) -> list[Program]:
    return list(dict.fromkeys(programs))[-MAX_PROGRAM_COUNT:]


def _select_longest(groups: list[list[Block]]) -> Block:
    return max(groups[0], key=lambda block: len(block.code))
