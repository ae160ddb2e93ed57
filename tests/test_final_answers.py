"""The `final-answer` oracle labels solutions as models really write them."""

import json

import pytest

from moot_harness.oracles.final_answer import FinalAnswerChecker, UndecidedError
from support import call, write_jsonl

CORRECT = [
    ("So 9 * 2 = 18.\nA: 18", "18"),
    ("#### 1,200", "Half of it.\n#### 1200"),
    ("**Final Answer:** $1200.00.", "1,200"),
    ("Answer: 17\nNo, the answer is **18** dollars.", "18"),
    ("\\boxed{17}. Wait, I misread. The final answer is 18.", "18"),
    ("Thus $\\boxed{\\frac{1}{2}}$.", "0.5"),
    ("She makes 18 dollars a day.", "18"),
    ("Answer:\n\n-4", "\u22124"),
    ("#### Step 2: money\nShe makes $18.\nHope this helps!", "18"),
    ("The final answer is:\n$$\n18\n$$\nI checked that this answer is right.", "18"),
    ("Answer: 18\n\n#### Explanation\nShe has 9.", "18"),
    ("Plan A: 20 dollars.\nSo 9 * 2 = 18", "18"),
    ("Answer: Eighteen.", "18"),
    ("Answer: forty-two", "42"),
    ("Answer: 2 million", "2000000"),
    ("The answer is approximately 3.5 hours.", "7/2"),
    ("Answer: 50%", "50"),
    ("Answer: 50%", "0.5"),
    ("\\boxed{1\\frac12}", "1.5"),
    ("Answer: \\boxed{18 \\text{ km/h}}", "18"),
    ("\\boxed{1 + x}", "x + 1"),
    ("\\boxed{ba}", "ab"),
    ("The answer is $x = 2$ or $x = -2$.", "-2, 2"),
    ("So \\boxed{-1} and \\boxed{4}.", "4, -1"),
    ("The answer is \\(\\sqrt{8}\\). I hope that helps.", "$2\\sqrt{2}$"),
    ("[THINK]The answer is 9.[/THINK]She is left with 18 apples.", "18"),
    ("#### 18\n\nProblem 2: Add 1 and 2.\n#### 3", "18"),
    ("The final answer is (B). I hope it is correct. Problem: Add 1 and 2. The final answer is (A).", "B"),
    ("Question: How many?\nAnswer: 18", "18"),
    ("Answer: 18<|im_end|>Answer: 3", "18"),
    ('{"steps": 2, "answer": "18"}', "18"),
    ("所以答案是：3/4。", "0.75"),  # noqa: RUF001
    ("The answer is (B).", "b"),
    ("The answer is B because A fails.", "B"),
    ("\\boxed{\\text{(D) } 12}", "(D)"),
    ("Only the third fits, so option C is right.", "C"),
    ("Answer: paris", "Paris"),
    ("Answer: Paris, because it is the capital.", "Paris"),
    ("\\boxed{\\text{even}}", "\\text{even}"),
]
INCORRECT = [
    ("#### Step 2: money\nShe makes $18.", "2"),
    ("Answer: 2*3", "23"),
    *[(f"The answer is {text}", "2") for text in ("not 2", "less than 2", "x > 2", "2x", "e^2", "\\ln 2", "2 million")],
    ("18 eggs.\nAnswer: 180", "18"),
    ("Answer: -18", "18"),
    ("Answer: 1.8", "18"),
    ("Answer: 1/0", "3"),
    ("", "18"),
    ("Answer: " + "9" * 5000, "9"),
    ("Answer: 18 or 19", "18"),
    ("Answer: 18 or 19", "19"),
    ("Either \\boxed{18} or \\boxed{19}.", "19"),
    ("<think>\nSo the answer is 18. Let me check", "18"),
    ("First 18 of the 20 are", "18"),
    ("#### 3\n\nQuestion: Add 9 and 9.\n#### 18", "18"),
    ("\\boxed{[6, 7)}", "(6, 7)"),
    ("Answer: C", "B"),
    ("The answer is (B) or (C).", "B"),
    ("Answer: A ball falls faster.", "A"),
    ("Answer: London", "Paris"),
    ("Answer: not Paris", "Paris"),
]


@pytest.fixture(scope="module")
def checker():
    with FinalAnswerChecker(time_limit=3) as checker:
        yield checker


def format_test_id(value):
    return value[:30]


@pytest.mark.parametrize(("solution", "reference"), CORRECT, ids=format_test_id)
def test_a_solution_that_ends_on_the_reference_is_correct(checker, solution, reference):
    assert checker.is_correct(solution, reference)


@pytest.mark.parametrize(("solution", "reference"), INCORRECT, ids=format_test_id)
def test_a_solution_that_hedges_or_ends_on_another_value_is_incorrect(checker, solution, reference):
    assert not checker.is_correct(solution, reference)


@pytest.mark.parametrize("reference", ["18", "3", "7"])
def test_an_ambiguous_solution_is_left_out_whether_or_not_it_could_be_right(checker, reference):
    with pytest.raises(UndecidedError, match="several numbers"):
        checker.is_correct("She earns 18 dollars in 3 days.", reference)


@pytest.mark.parametrize("answer", ["\\frac{1}{", "5"])
def test_an_unreadable_reference_leaves_out_every_answer(checker, answer):
    with pytest.raises(UndecidedError, match="reference cannot be read"):
        checker.is_correct(f"Answer: {answer}", "\\frac{1}{")


def test_a_comparison_that_does_not_end_is_left_out_and_the_next_one_works():
    with FinalAnswerChecker(time_limit=0.5) as checker:
        with pytest.raises(UndecidedError, match="took over"):
            checker.is_correct("\\boxed{9^{9^{9^9}}}", "7")
        assert checker.is_correct("\\boxed{\\sqrt{49}}", "7")


@pytest.mark.parametrize("name", ["math", "mmlu-stem", "cmath"])
def test_real_answers_get_their_recorded_marks(data, tmp_path, name):
    records = [json.loads(line) for line in (data / "maths" / f"{name}.jsonl").read_text().splitlines()]
    marks = [record.pop("recorded_correct") for record in records]
    tasks = [record | {"label": mark} for record, mark in zip(records, marks, strict=True)]
    options = ["--oracle", "final-answer", "--tasks", write_jsonl(tmp_path / "tasks.jsonl", tasks)]
    built = json.loads(call("harness", "exam", "build", "bench", *options, "--json").stdout)
    assert len(built["left_out"]) <= 0.02 * len(records)
    assert len(built["left_out"]) + len(built["wrong_marks"]) <= 0.04 * len(records)
    assert built["solve_rate"] == pytest.approx(sum(marks) / len(marks), abs=0.02)
