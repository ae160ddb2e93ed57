"""Code data sets are read in their published layouts. The tasks here are written for these tests."""

from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from moot_harness.bench.folder import Bench
from moot_harness.exams.layout import Layout
from moot_harness.exams.material import read_tasks
from moot_schemas.errors import Refused
from oracle_support import build_labels
from support import configure, write_jsonl

SQUARE_PROGRAM = "print(int(input()) ** 2)"
RIGHT_THEN_WRONG = {f"{task_id}#{n}": label for task_id in "12" for n, label in ((1, "correct"), (2, "incorrect"))}


def label_data_set(oracle, tasks, answers, layout=None, **options):
    """Write `tasks` as Parquet, and label each of `answers` on each task."""
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(tasks), "tasks.parquet")
    task_ids = [task.get("task_id") or task.get("name") or task["id"] for task in tasks]
    rows = [{"task_id": task_id, "completion": answer} for task_id in task_ids for answer in answers]
    return build_labels(oracle, Path("tasks.parquet"), write_jsonl(Path("answers.jsonl"), rows), layout, **options)


def create_mbpp_task(task_id, **fields):
    return {
        "task_id": task_id,
        "text": f"Write a function to square a number ({task_id}).",
        "code": "def square(x):\r\n\treturn x * x",
        "test_list": ["assert square(5) == 25"],
        "test_imports": [],
        "test_setup_code": "",
        "challenge_test_list": [],
    } | fields


def test_mbpp_tests_run_after_their_imports_and_setup_code():
    tasks = [
        create_mbpp_task(1, test_imports=["import math"], test_list=["assert math.isclose(square(0.5), 0.25)"]),
        create_mbpp_task(2, test_setup_code="nine = square(3)\r\n", test_list=["assert square(nine) == 81"]),
    ]
    answers = ["def square(x): return x ** 2", "def square(x): return x + x"]
    assert label_data_set("python-tests", tasks, answers) == RIGHT_THEN_WRONG


def test_a_task_that_repeats_a_question_with_other_tests_is_left_out():
    tasks = [create_mbpp_task(1), create_mbpp_task(2), create_mbpp_task(1, test_list=["assert square(1) == 1"])]
    tasks[2]["task_id"] = 3
    labels = label_data_set("python-tests", tasks, ["def square(x): return x ** 2"])
    assert labels.pop("3").startswith("1 has the same question")
    assert labels == {"1#1": "correct", "2#1": "correct"}


def test_the_proposer_is_told_the_function_that_mbpp_tests_call(server):
    server.answer = lambda call: "def square(x): return x * x" if "function square." in call.prompt else "def f(x): 0"
    Path("bench").mkdir()
    configure(Bench(Path("bench")), **{"models.proposer": server.model()})
    tasks_path = write_jsonl(Path("tasks.jsonl"), [create_mbpp_task(1), create_mbpp_task(2)])
    assert build_labels("python-tests", tasks_path, 1) == {"1#1": "correct", "2#1": "correct"}


@pytest.mark.parametrize("prompt_column", ["instruct_prompt", "complete_prompt"])
def test_a_bigcodebench_body_continues_its_code_prompt(prompt_column):
    code_prompt = "import math\ndef task_func(x):\n"
    tasks = [
        {
            "task_id": task_id,
            "complete_prompt": f'{code_prompt}    """Return the square root ({task_id})."""\n',
            "instruct_prompt": f"Return the square root ({task_id}), starting with:\n```\n{code_prompt}```",
            "canonical_solution": "    return math.sqrt(x)",
            "code_prompt": code_prompt,
            "test": "import unittest\nclass TestCases(unittest.TestCase):\n"
            "    def test_root(self): self.assertEqual(task_func(9), 3)",
            "entry_point": "task_func",
            "libs": "['math']",
        }
        for task_id in "12"
    ]
    answers = ["```python\ndef task_func(x):\n    return math.isqrt(x)\n```", "    return x / 2"]
    assert label_data_set("python-tests", tasks, answers, Layout({"question": prompt_column})) == RIGHT_THEN_WRONG


def create_codecontests_task(name, **numbers_by_column):
    task = {"name": name, "description": f"Square a number ({name}).", "time_limit": {"seconds": 1, "nanos": 0}}
    task["solutions"] = {"language": [4, 3], "solution": ["class Main {}", SQUARE_PROGRAM]}
    for column in ("public_tests", "private_tests", "generated_tests"):
        numbers = numbers_by_column.get(column, [])
        task[column] = {"input": [f"{n}\n" for n in numbers], "output": [f"{n * n}\n" for n in numbers]}
    return task


def test_codecontests_lists_are_joined_and_a_task_without_tests_is_left_out():
    tasks = [
        create_codecontests_task("1", public_tests=[2], generated_tests=[5]),
        create_codecontests_task("2", private_tests=[3]),
        create_codecontests_task("3"),
    ]
    labels = label_data_set("io-tests", tasks, [SQUARE_PROGRAM, "print(4)"])
    assert labels == RIGHT_THEN_WRONG | {"3": "it has no tests"}


def test_an_empty_list_in_the_mapped_column_leaves_out_only_its_task():
    tasks = [create_codecontests_task(name, private_tests=[3]) for name in "12"]
    tasks.append(create_codecontests_task("3", public_tests=[3]))
    labels = label_data_set("io-tests", tasks, [SQUARE_PROGRAM, "print(4)"], Layout({"tests": "private_tests"}))
    assert labels == RIGHT_THEN_WRONG | {"3": "it has no tests"}


def test_a_tasks_longer_time_limit_applies():
    slow_program = f"import os\nwhile sum(os.times()[:2]) < 0.6: pass\n{SQUARE_PROGRAM}"
    tasks = [create_codecontests_task(name, public_tests=[3]) for name in "12"]
    tasks[0]["time_limit"], tasks[1]["time_limit"] = {"seconds": 2, "nanos": 0}, None
    labels = label_data_set("io-tests", tasks, [slow_program], time_limit=0.3)
    assert labels == {"1#1": "correct", "2#1": "incorrect"}


@pytest.mark.parametrize("time_limit", [{"seconds": "1", "nanos": 500_000_000}, 1500, 1.5, "1500 ms", "1.5 Seconds"])
def test_a_time_limit_is_read_in_each_spelling(time_limit):
    task = create_codecontests_task("1", public_tests=[3]) | {"time_limit": time_limit}
    material = read_tasks("io-tests", write_jsonl(Path("tasks.jsonl"), [task]), Layout(), answers=False)
    assert [problem.time_limit for problem in material.problems.values()] == [1.5]


def test_an_unreadable_time_limit_is_refused():
    task = create_codecontests_task("1", public_tests=[3]) | {"time_limit": "short"}
    with pytest.raises(Refused, match="column 'time_limit' must hold a time"):
        read_tasks("io-tests", write_jsonl(Path("tasks.jsonl"), [task]), Layout(), answers=False)


def create_codecontests_plus_task(task_id, test_cases, submission):
    return {
        "id": task_id,
        "title": "Square",
        "description": f"Square a number ({task_id}).",
        "test_cases": [{"input": test_input, "output": expected} for test_input, expected in test_cases],
        "checker": "",
        "correct_submissions": [{"code": "print 0", "language": "py2"}, {"code": submission, "language": "py3"}],
    }


def test_an_accepted_submission_is_the_reference():
    tasks = [create_codecontests_plus_task(task_id, [("3", "9")], SQUARE_PROGRAM) for task_id in "12"]
    tasks.append(create_codecontests_plus_task("3", [("3", "8")], SQUARE_PROGRAM))
    labels = label_data_set("io-tests", tasks, [SQUARE_PROGRAM, "print(4)"])
    assert labels == RIGHT_THEN_WRONG | {"3": "its reference fails (its output on test 1 is wrong)"}


@pytest.mark.slow
def test_tests_that_exceed_one_message_to_the_sandbox_all_run():
    padding = "\n" + "0" * 6_000_000
    tasks = [
        create_codecontests_plus_task("1", [(f"{n}{padding}", f"{n * n}") for n in (2, 2, 3)], SQUARE_PROGRAM),
        create_codecontests_plus_task("2", [("3", "9")], SQUARE_PROGRAM),
    ]
    assert label_data_set("io-tests", tasks, [SQUARE_PROGRAM, "print(4)"]) == RIGHT_THEN_WRONG
