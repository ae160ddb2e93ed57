"""`io-tests` runs C++ and checkers, and leaves out what it cannot run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from moot_harness.bench.folder import Bench
from oracle_support import assert_labels, label_answers, label_tasks
from support import configure

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")

SQUARE_TASK = {"tests": [["5", "25"], ["2", "4"]], "reference": "print(int(input()) ** 2)"}
CPP_SQUARE = '#include <cstdio>\nint main() {\n    int x;\n    scanf("%d", &x);\n    printf("%d\\n", x * x);\n}\n'
# Any proper divisor of the input is right.
DIVISOR_TESTS = [["6", "2"], ["15", "3"]]
LARGEST_DIVISOR = "n = int(input())\nprint(max(d for d in range(2, n) if n % d == 0))"
PYTHON_CHECKER = """
import sys
number, divisor = (int(open(path).read()) for path in sys.argv[1:3])
assert 1 < divisor < number and number % divisor == 0
"""
CPP_CHECKER = """
#include "read_number.h"
int main(int argc, char** argv) {
    int number = read_number(argv[1]), divisor = read_number(argv[2]);
    return 1 < divisor && divisor < number && number % divisor == 0 ? 0 : 1;
}
"""
HEADER = '#include <cstdio>\nint read_number(char* path) { int n = 0; fscanf(fopen(path, "r"), "%d", &n); return n; }'


@needs_compiler
def test_cpp_answers_are_compiled_and_run():
    correct = [
        CPP_SQUARE,
        f"Code:\n```cpp\n{CPP_SQUARE}```\n```sh\ng++ a.cpp\n```",
        f"In C++:\n{CPP_SQUARE}It is O(1).",
    ]
    incorrect = [CPP_SQUARE.replace("x * x", result) for result in ("x + x", "x *", "*(volatile int*)0")]
    assert_labels(
        "io-tests", SQUARE_TASK, correct, [*incorrect, "int main() { for (volatile int x;;) x = 0; }"], time_limit=0.5
    )


@needs_compiler
def test_compile_time_is_not_charged_to_the_solution():
    slow_constant = """
constexpr long count() { long n = 0; for (int i = 0; i < 800; i++) for (int j = 0; j < 500; j++) n++; return n; }
static_assert(count());
"""
    assert_labels("io-tests", SQUARE_TASK, [CPP_SQUARE + slow_constant], [], time_limit=0.5)


@needs_compiler
def test_old_cpp_and_deep_recursion_pass():
    old_cpp = f"{CPP_SQUARE}int requires;"
    recursion = "int descend(int n) { volatile int frame[64] = {n}; return n ? descend(n - 1) + frame[1] : 0; }\n"
    assert_labels(
        "io-tests", SQUARE_TASK, [old_cpp, recursion + CPP_SQUARE.replace("x * x", "x * x + descend(100000)")], []
    )


def test_an_answer_in_another_language_is_left_out_by_name():
    languages = {
        "public class Main {\n  public static void main(String[] args) {}\n}": "Java",
        '```rust\nfn main() { println!("25"); }\n```': "Rust",
        "```lua\nprint(io.read() ^ 2)\n```": "lua",
        "print int(raw_input()) ** 2": "Python 2",
    }
    reasons = label_answers("io-tests", SQUARE_TASK, list(languages))
    assert {answer: reason.partition(",")[0] for answer, reason in reasons.items()} == {
        answer: f"it is written in {language}" for answer, language in languages.items()
    }


def test_cpp_is_unsupported_and_not_failed_without_a_compiler():
    case = {"answer": CPP_SQUARE, "checker": None}
    script = f"from moot_runner.oracle.io_tests import *\nprint(*run_tests({case}, *find_programs({case})))"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PATH": "."}, text=True)
    assert output.startswith("unsupported") and "install g++" in output


def test_a_python_checker_accepts_any_valid_output():
    assert_labels("io-tests", {"tests": DIVISOR_TESTS, "checker": PYTHON_CHECKER}, [LARGEST_DIVISOR], ["print(2)"])


@needs_compiler
def test_a_cpp_checker_finds_its_header_in_the_data_setting():
    Path("read_number.h").write_text(HEADER)
    Path("bench").mkdir()
    configure(Bench(Path("bench")), candidate={"data": [str(Path("read_number.h").resolve())]})
    assert_labels("io-tests", {"tests": DIVISOR_TESTS, "checker": CPP_CHECKER}, [LARGEST_DIVISOR], ["print(2)"])


@needs_compiler
def test_a_task_whose_checker_gives_no_verdict_is_left_out_with_the_cause():
    checkers = {
        "includes read_number.h, which the sandbox lacks: install": CPP_CHECKER,
        "the checker does not compile: CompileError": "int main() { return }",
        "the checker failed: it ended with status 3": "raise SystemExit(3)",
        "No module named 'no_such_module'": "import no_such_module",
    }
    tasks = {
        f"task-{index}": {"tests": DIVISOR_TESTS, "checker": checker, "answers": [LARGEST_DIVISOR]}
        for index, checker in enumerate(checkers.values())
    }
    reasons = label_tasks("io-tests", tasks)
    assert reasons.keys() == tasks.keys()
    for task_id, cause in zip(tasks, checkers, strict=True):
        assert cause in reasons[task_id]
