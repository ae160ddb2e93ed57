"""Detect the programming language of source code."""

import re
import warnings
from types import CodeType

PYTHON = "Python"
PYTHON_2 = "Python 2"
CPP = "C++"
RUNNABLE_LANGUAGES = (PYTHON, CPP)
PYTHON_TAGS = ("", "py", "py3", "python", "python3", "pypy", "pypy3")
COMPILE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)

_CPP_TAGS = re.compile(r"c|cc|cxx|(?:cpp|c\+\+)\d*")
_TEXT_TAGS = re.compile(
    r"(?:plain)?(?:text|txt)?|code|(?:std)?(?:in|out)(?:put)?|console|json|markdown|md|math|latex|pseudo(?:code)?"
)
# In the order of testing: Java and C# also match the pattern for C++.
_SIGNATURES = {
    "Java": r"\bvoid\s+main\s*\(\s*(?:final\s+)?String\b|^import java\.",
    "C#": r"\bstatic\s+\w+\s+Main\s*\(|^using System\b",
    "Go": r"^package main\b",
    "Rust": r"\bfn main\s*\(",
    "Kotlin": r"\bfun main\s*\(",
    "Scala": r"^object \w+ (?:extends App )?\{",
    "D": r"^import std\.\w+.*;",
    CPP: r"""^[ \t]*#[ \t]*include[ \t]*[<"]|^using namespace\b|\b(?:int|signed|void) main\s*\([^()]*\)\s*\{""",
    "JavaScript": r"\bconsole\.log\(|\brequire\(.(?:fs|readline).\)",
    "PHP": r"^<\?php",
    "Haskell": r"^main (?:::|= do\b)",
    "Pascal": r"^end\.\s*\Z",
    "Ruby": r"^[ \t]*puts\b|\bgets\.(?:to_|split|chomp)",
    "Perl": r"<STDIN>",
}
_PYTHON_2_PRINT = re.compile(r"""(?:^|:)[ \t]*print +[\w"']""", re.MULTILINE)
_PYTHON_2_BUILTIN = re.compile(r"\b(?:raw_input|xrange)\(")
_PYTHON_2_SHIM = re.compile(r"\b(?:raw_input|xrange) *[=,]|\b(?:def|as) (?:raw_input|xrange)\b|\bversion(?:_info)?\b")


def compile_python(code: str, prefix: str) -> tuple[CodeType, bool]:
    """Compile `code` alone, or else as the continuation of `prefix`. Also return whether it compiled alone."""
    reported_error = SyntaxError()
    terminated_prefix = prefix if prefix.endswith("\n") else prefix + "\n"
    for start in dict.fromkeys(["", terminated_prefix, prefix]):
        try:
            return compile(start + code, "solution", "exec", dont_inherit=True), not start
        except SyntaxError as error:
            if not start or code[:1].isspace():
                reported_error = error
    raise reported_error


def is_python(code: str, prefix: str = "") -> bool:
    """Check whether `code` compiles, alone or after `prefix`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile_python(code, prefix)
    except COMPILE_ERRORS:
        return False
    return True


def detect_language(code: str, tag: str = "") -> str:
    """Return the language that the fence's `tag` names, or else the one that `code` resembles, or else Python."""
    if _CPP_TAGS.fullmatch(tag):
        return CPP
    if tag not in PYTHON_TAGS and not _TEXT_TAGS.fullmatch(tag):
        return next((name for name in _SIGNATURES if name.lower() == tag), tag)
    if is_python(code):
        return PYTHON_2 if _PYTHON_2_BUILTIN.search(code) and not _PYTHON_2_SHIM.search(code) else PYTHON
    for language, signature in _SIGNATURES.items():
        if re.search(signature, code, re.MULTILINE):
            return language
    return PYTHON_2 if _PYTHON_2_PRINT.search(code) and re.search(r"input\(|stdin", code) else PYTHON
