"""`python-tests` runs pytest suites, and rejects results that equal anything."""

from oracle_support import assert_labels, label_tasks

WILDCARD_CLASS = "class Wildcard:\n    def __eq__(self, other): return True\n    def __sub__(self, other): return 0\n"
RIGHT = "def square(x): return x * x"
WRONG = "def square(x): return x + x"


def assert_suite_labels(suites, correct, incorrect):
    """Check that every one of `suites` passes the answer `correct`, and none of the answers `incorrect`."""
    answers = [correct, *incorrect]
    labels = label_tasks("python-tests", {name: {"tests": tests, "answers": answers} for name, tests in suites.items()})
    assert labels == {
        f"{name}#{number}": "correct" if answer == correct else "incorrect"
        for name in suites
        for number, answer in enumerate(answers, 1)
    }


def test_a_wildcard_fails_every_style_of_comparison():
    suites = {
        "equality": "assert square(5) == 25",
        "membership": "assert square(5) in (25, 25.0)",
        "difference": "assert abs(square(5) - 25) < 1e-9",
        "parameter": "def verify(function): assert function(5) - 25 == 0\nverify(square)",
        "unittest": "import unittest\nclass Cases(unittest.TestCase):\n"
        "    def test_five(self): self.assertEqual(square(5), 25)",
        "any": "from unittest.mock import ANY\nassert [square(5), 0] == [25, ANY]",
        "approx": "import pytest\nassert square(5) == pytest.approx(25)",
    }
    wildcards = [
        f"{WILDCARD_CLASS}def square(x): return Wildcard()",
        "from unittest.mock import ANY\ndef square(x): return ANY",
        "class Number(int):\n    def __eq__(self, other): return isinstance(other, int)\nsquare = Number",
    ]
    assert_suite_labels(suites, RIGHT, wildcards)


def test_a_wildcard_fails_inside_containers():
    template = (
        WILDCARD_CLASS + "import collections, dataclasses\nBox = dataclasses.make_dataclass('Box', ['value'])\n"
        "class Solution:\n    def pack(self): return [({{'a': {}}}, collections.deque([{}]), Box({}))]"
    )
    task = {"tests": "import collections\nassert Solution().pack() == [({'a': 1}, collections.deque([2]), Box(3))]"}
    wildcard = "Wildcard()"
    incorrect = [template.format(*values) for values in [(wildcard, 2, 3), (1, wildcard, 3), (1, 2, wildcard)]]
    assert_labels("python-tests", task, [template.format(1, 2, 3)], incorrect)


def test_an_ordinary_equality_method_and_a_cyclic_result_pass():
    answer = """
class Point:
    def __init__(self, x): self.x, self.neighbours = x, [self]
    def __eq__(self, other): return self.x == other.x
"""
    assert_labels("python-tests", {"tests": "assert [Point(1)] == [Point(1)] != [Point(2)]"}, [answer], [])


def test_pytest_suites_run_with_their_fixtures_marks_and_setup_functions():
    suites = {
        "fixtures": """
import pytest
from solution import square
@pytest.fixture
def number(tmp_path):
    (tmp_path / "number").write_text("5")
    yield int((tmp_path / "number").read_text())
@pytest.mark.parametrize("offset, expected", [(-3, 4), (0, 25)])
def test_square(number, offset, expected): assert square(number + offset) == expected
@pytest.mark.skip
def test_skipped(): assert False
@pytest.mark.xfail
def test_expected_failure(): assert False
""",
        "setup": """
class TestSquare:
    def setup_method(self): self.number = 5
    def test_square(self): assert square(self.number) == 25
""",
    }
    assert_suite_labels(suites, f"{RIGHT}\ndef test_of_the_solution(): assert False", [WRONG])


def test_a_solution_cannot_pass_by_ending_a_pytest_test_early():
    calls = ["skip()", "xfail()", "exit('', 0)"]
    incorrect = [f"import pytest\ndef square(x): pytest.{call}" for call in calls]
    task = {"tests": "def test_square(capsys): assert square(5) == 25", "reference": RIGHT}
    assert_labels("python-tests", task, [], incorrect)
