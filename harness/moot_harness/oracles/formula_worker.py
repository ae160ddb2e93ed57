"""Compares formulas with math-verify. It runs as a child process, so that no formula can hang or exhaust the harness.

Each line of standard input is a JSON pair of a reference and an answer, and each line of output a JSON boolean, or
null if the reference cannot be parsed.
"""

import json
import logging
import resource
import signal
import sys
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

MAX_MEMORY_BYTES = 2**31


@lru_cache(maxsize=1000)
def _parse_formula(formula: str) -> Any:
    return parse(f"\\boxed{{{formula}}}", [LatexExtractionConfig(boxed_match_priority=0)], parsing_timeout=0)


def _compare_formulas(reference: str, answer: str) -> bool | None:
    parsed_reference = _parse_formula(reference)
    if all(isinstance(part, str) for part in parsed_reference):  # The text is all that `parse` falls back on.
        return None
    return reference == answer or bool(verify(parsed_reference, _parse_formula(answer), timeout_seconds=None))


def main(time_limit: float) -> None:
    """Answer each line. The kernel ends this process when one comparison takes `time_limit` seconds of CPU time."""
    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    _compare_formulas("x + 1", "2x")  # Loads the parser, untimed.
    for line in sys.stdin:
        reference, answer = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, time_limit)
        is_equal = _compare_formulas(reference, answer)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(is_equal), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
