"""Read one task from a table's record, in Moot's layout or in that of a published data set."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from moot_harness.oracles import GRID, IO_TESTS, PYTHON_TESTS, grids
from moot_harness.oracles.problems import Problem
from moot_harness.tables.json_records import listed
from moot_harness.tables.table import Record, Table
from moot_schemas.errors import Refused

_SETUP_FIELDS = ("test_imports", "test_setup_code")  # MBPP
_TEST_LIST_FIELDS = ("public_tests", "private_tests", "generated_tests")  # CodeContests
_SUBMISSION_FIELDS = ("solutions", "correct_submissions")  # CodeContests, CodeContests+
# The optional fields of a task, by oracle.
CODE_FIELDS = {
    PYTHON_TESTS: ("reference", "entry_point", "code_prompt", *_SETUP_FIELDS),
    IO_TESTS: ("reference", "checker", "time_limit", *_TEST_LIST_FIELDS, *_SUBMISSION_FIELDS),
}
NESTED_FIELDS = ("tests", "time_limit", *_SETUP_FIELDS, *_TEST_LIST_FIELDS, *_SUBMISSION_FIELDS)
# In order of preference, since C++ is the least likely to time out. CodeContests numbers its languages.
_REFERENCE_LANGUAGES = (("2", "cpp"), ("3", "py3", "python3"))
_INPUT_KEYS = ("input", "inputs", "stdin")
_OUTPUT_KEYS = ("output", "outputs", "stdout", "expected", "expected_output")
_TIME_LIMIT = re.compile(r"(?P<number>\d{1,6}(?:\.\d+)?)\s*(?P<unit>ms|milliseconds?|s|secs?|seconds?)?")
# No contest allows 100 seconds or as little as 99 milliseconds, so the size of a bare number gives its unit.
_MIN_MILLISECONDS = 100


def list_required_fields(kind: str) -> list[list[str]]:
    """Return the alternative sets of fields that a task needs for the oracle `kind`."""
    if kind == IO_TESTS:
        return [["question", field] for field in ("tests", *_TEST_LIST_FIELDS)]
    return [["question", "tests" if kind == PYTHON_TESTS else "reference"]]


def read_problem(kind: str, table: Table, record: Record, task_id: str) -> Problem:
    """Convert `record` to a problem for the oracle `kind`, or raise `Refused`."""
    question = _require_field(table, record, "question")
    reference = record.get("reference") or None
    if kind == PYTHON_TESTS:
        _require_field(table, record, "tests")
        parts = [_read_code(table, record, field) for field in (*_SETUP_FIELDS, "tests")]
        entry_point = record.get("entry_point", "").strip() or None
        code_prompt = record.get("code_prompt") or None
        return Problem(task_id, question, reference, "\n".join(filter(None, parts)), entry_point, code_prompt)
    if kind == IO_TESTS:
        fields = ("tests",) if "tests" in table.found else _TEST_LIST_FIELDS
        tests = tuple(test for field in fields for test in _read_io_tests(table, record, field))
        checker = record.get("checker", "").strip() or None
        reference = reference or _select_submission(record)
        return Problem(task_id, question, reference, tests, checker=checker, time_limit=_read_time_limit(table, record))
    reference = _require_field(table, record, "reference")
    if kind == GRID:
        reference = reference if isinstance(reference, str) else json.dumps(reference)
        if not grids.last_grid(reference):
            raise Refused(f"column {table.found['reference']!r} holds no grid of digits.")
    return Problem(task_id, question, reference)


def _require_field(table: Table, record: Record, field: str) -> Any:
    value = record.get(field)
    if not value or (isinstance(value, str) and not value.strip()):
        raise table.empty(field)
    return value


def _read_code(table: Table, record: Record, field: str) -> str:
    """Return the Python code in `field`, which is text or a list of statements."""
    value: str = record.get(field, "")
    statements = listed(value)
    if statements is None:
        return value
    if not (isinstance(statements, list) and all(isinstance(statement, str) for statement in statements)):
        raise Refused(f"column {table.found[field]!r} must hold Python code. Is this for --oracle {IO_TESTS}?")
    return "\n".join(statements)


def _read_io_tests(table: Table, record: Record, field: str) -> list[tuple[str, str]]:
    """Return the inputs and outputs in `field`: a list of pairs or objects, or an object of two lists."""
    if not record.get(field):
        return []
    tests = listed(record[field])
    try:
        pairs = zip(*_get_input_and_output(tests), strict=True) if isinstance(tests, dict) else tests
        pairs = [_get_input_and_output(pair) if isinstance(pair, dict) else pair for pair in pairs]
        checked_pairs = msgspec.convert(pairs, list[tuple[str | int, str | int]])
    except TypeError, ValueError:
        example = '[{"input": "1 2\\n", "output": "3\\n"}]'
        raise Refused(
            f"column {table.found[field]!r} must hold a list of inputs and outputs, like {example}."
        ) from None
    return [(str(test_input), str(expected)) for test_input, expected in checked_pairs]


def _get_input_and_output(test: Mapping[str, Any]) -> list[Any]:
    return [next((test[key] for key in keys if key in test), None) for keys in (_INPUT_KEYS, _OUTPUT_KEYS)]


def _read_time_limit(table: Table, record: Record) -> float | None:
    """Return the task's own limit in seconds. CodeContests writes it as an object of `seconds` and `nanos`."""
    value = record.get("time_limit")
    if not value:
        return None
    match listed(value):
        case {"seconds": seconds, "nanos": nanoseconds} if f"{seconds}{nanoseconds}".isdecimal():
            value = f"{int(seconds) + int(nanoseconds) / 1e9:.3f}s"
    parsed = _TIME_LIMIT.fullmatch(str(value).strip().lower())
    if not parsed:
        column = table.found["time_limit"]
        raise Refused(f"column {column!r} must hold a time such as 2s or 1500ms. --ignore {column} leaves it out.")
    number = float(parsed["number"])
    is_milliseconds = parsed["unit"].startswith("m") if parsed["unit"] else number >= _MIN_MILLISECONDS
    return number / 1000 if is_milliseconds else number


def _select_submission(record: Record) -> str | None:
    """Return the first accepted submission of a contest's task in the most preferred language, if it has any."""
    submissions = [submission for field in _SUBMISSION_FIELDS for submission in _list_submissions(record.get(field))]
    for names in _REFERENCE_LANGUAGES:
        for language, code in submissions:
            if str(language).lower() in names and isinstance(code, str) and code.strip():
                return code
    return None


def _list_submissions(value: Any) -> list[tuple[Any, Any]]:
    """Return the language and the code of each submission in `value`. A value in another layout has none."""
    match listed(value):
        case {"language": list(languages), "solution": list(sources)}:
            return list(zip(languages, sources, strict=False))
        case list(entries):
            return [(entry.get("language"), entry.get("code")) for entry in entries if isinstance(entry, dict)]
    return []
