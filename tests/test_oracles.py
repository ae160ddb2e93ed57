"""Labelling answers by running them in real sandboxes, or by comparing them with a reference."""

import json
import random
import signal
import time
from pathlib import Path

import pytest

from moot_harness.bench.folder import Bench
from moot_harness.exams import bugs
from moot_harness.exams.build import build, generate
from moot_harness.exams.create import create
from moot_harness.oracles.grids import same_grid
from moot_harness.progress import quietly
from moot_harness.records.ledger import Ledger
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from standin import chat, error
from support import call, configure, eventually, marker, processes_with, started, stored, write_jsonl

RIGHT, WRONG = "def double(n): return 2 * n", "def double(n): return n"
POOLED = "def same(n): return n\ndef double(n):\n    with POOL(1) as pool: return sum(pool.map(same, [n, n]))"
PROMPT = 'import math\n\ndef double(n):\n    """Twice n."""\n'
FILLER = [{"id": name, "question": name, "tests": "assert double(1) == 2", "answer": RIGHT} for name in "yz"]


def labelled(rows, oracle="python-tests", filler=FILLER, **options):
    """The label of each row's answer, or why it was left out."""
    built = build(
        Path("bench"), oracle, write_jsonl(Path("tasks.jsonl"), [*rows, *filler]), **{"time_limit": 0.5, **options}
    )
    found = {item["id"]: item["label"] for item in stored("bench")} | {each.id: each.reason for each in built.left_out}
    return {name: said for name, said in found.items() if name[0] not in "yz"}


def test_only_a_solution_that_gets_through_its_tests_passes():
    nap = marker()
    answers = {
        RIGHT: True,
        "    return math.floor(2 * n)\n": True,
        "def double(n): return math.floor(2 * n)\nif __name__ == '__main__': raise SystemExit": True,
        f"So: ~~~py\r\n{RIGHT}~~~\r\nUse it:\n```python\nprint(double(input('A long example, this.')))\n```": True,
        "```python\ndef two(): return 2\n```\n```\ndef double(n): return two() * n\n```\n```text\n>>> ?\n```": True,
        "Its body:\n```python\n    return 2 * n\n```": True,
        f"1. Code:\n   ```python\n   {RIGHT}\n   ```": True,
        'def double(n):\n    """\n```\nx\n```\n"""\n    return 2 * n': True,
        f"{RIGHT}\nprint('x' * 10**7)": True,
        f"{RIGHT}\nimport subprocess; subprocess.Popen(['sleep', '{nap}'], start_new_session=True)": True,
        f"import multiprocessing as m\n{POOLED}".replace("POOL", "m.Pool"): True,
        f"import multiprocessing as m\nm.set_start_method('fork')\n{POOLED}".replace("POOL", "m.Pool"): True,
        f"from concurrent.futures import ProcessPoolExecutor as POOL\n{POOLED}": True,
        f"POOL = __import__('multi' 'processing').Pool  # unnamed, as within a library\n{POOLED}": True,
        WRONG: False,
        "": False,
        "I cannot.": False,
        f"{RIGHT}\nraise SystemExit(0)": False,
        "import os\ndef double(n): os._exit(0)": False,
        "import os\nfor fd in range(20):\n try: os.write(fd, b'pass')\n except OSError: pass\nos._exit(0)": False,
        f"{WRONG}\ndef check(candidate): pass": False,
        "import os; os.kill(os.getppid(), 9)": False,
        "def double(n):\n    while True: pass": False,
        "import time; time.sleep(60)": False,
        "def double(n): return int(input())": False,
        f"import no_such_module\n{RIGHT}": False,
    }
    tests = "def check(candidate):\n    assert candidate(2) == 4\n"
    task = {"id": "t", "prompt": PROMPT, "test": tests, "entry_point": "double"}
    found = labelled([{**task, "answer": answer} for answer in answers], filler=[
        {"id": name, "prompt": name, "test": tests, "entry_point": "double", "answer": RIGHT} for name in "yz"
    ])  # fmt: skip
    assert {answer: found[f"t#{n}"] == "correct" for n, answer in enumerate(answers, 1)} == answers
    assert not processes_with(nap)


def test_no_solution_meets_what_another_left_behind_or_anything_of_the_machines(tmp_path):
    (tmp_path / "labels").write_text("secret")
    code = f"""
import builtins, os
assert not (hasattr(builtins, 'seen') or any(map(os.path.exists, ['/tmp/a', '/dev/shm/a', '{tmp_path}'])))
builtins.seen = open(('/tmp/a', '/dev/shm/a')[N % 2], 'w')
{RIGHT}
"""
    rows = [{**FILLER[0], "id": "t", "question": "t", "answer": code.replace("N", str(n))} for n in range(6)]
    assert list(labelled(rows).values()) == ["correct"] * 6


STYLES = {
    "listed": ["assert double(1) == 2", "assert double(0) == 0"],
    "uncalled": "def test_one():\n    assert double(1) == 2",
    "guarded": "if __name__ == '__main__':\n    assert double(1) == 2",
    "imported": "from solution import double as twice\nassert twice(1) == 2",
    "shadowed": "def test_one():\n    test_one = double(1)\n    assert test_one == 2",
    "patched": "from unittest.mock import patch\nwith patch('__main__.double'): pass\nassert double(1) == 2",
    "class": "class TestIt:\n    def test_one(self):\n        assert double(1) == 2",
    "unittest": "import unittest\nclass It(unittest.TestCase):\n    def test_one(self):\n"
    "        self.assertEqual(double(1), 2)\n    @unittest.skip('')\n    def test_two(self): 1 / 0\n"
    "if __name__ == '__main__':\n    unittest.main()  # all of them",
}


def test_tests_are_run_however_they_are_written():
    skipping = "import unittest\ndef double(n): raise unittest.SkipTest"
    rows = [
        {"id": name, "question": name, "tests": tests, "answer": answer}
        for name, tests in STYLES.items()
        for answer in (RIGHT, WRONG, skipping)
    ]
    assert labelled(rows) == {f"{name}#{n}": "incorrect" if n > 1 else "correct" for name in STYLES for n in (1, 2, 3)}


def test_unsound_tasks_are_left_out_by_name():
    sound = "assert double(1) == 2"
    tasks = {
        "reference": (sound, WRONG, RIGHT),
        "coin": (f"import random\n{sound} and random.random() < 0.5", RIGHT, RIGHT),
        "unreferenced coin": (f"import random\n{sound} and random.random() < 0.5", "", RIGHT),
        "hashing": (f"import os\n{sound} and os.environ['PYTHONHASHSEED'] == '1'", RIGHT, RIGHT),
        "vacuous": ("def verify():\n    assert double(1) == 2", RIGHT, WRONG),
        "idle": ("def test_it(): return double(1) == 2", "", WRONG),
        "hooked": (f"class TestIt:\n    async def test_it(self): {sound}", "", WRONG),
        "lucky": ("import random\nassert double(n := random.randrange(2)) == 2 * n", RIGHT, WRONG + " * n * 3"),
        "undecided": (sound, RIGHT, f"```python\n{WRONG}\n```\nOr:\n```python\n{RIGHT}\n```"),
        "malformed": ("assert (", "", RIGHT),
        "fixture": (f"def test_it(no_such_fixture): {sound}", "", RIGHT),
        "needy": (f"import no_such_module\n{sound}", "", RIGHT),
        "gambler": (sound, RIGHT, "import random\ndef double(n): return random.choice([1, 2])"),
    }
    rows = [{"id": n, "question": n, "tests": t, "reference": r, "answer": a} for n, (t, r, a) in tasks.items()]
    reasons = {name: why.partition(" (")[0] for name, why in labelled(rows).items()}
    for name in ("gambler#1", "lucky#1"):
        assert reasons.pop(name) in ("incorrect", "it passes only some of the time")
    assert reasons == {
        "reference": "its reference fails",
        **dict.fromkeys(["coin", "unreferenced coin", "hashing"], "its tests are flaky"),
        **dict.fromkeys(["vacuous", "idle"], "its tests pass an answer that does nothing"),
        "undecided#1": "it holds several programs, and only some pass",
        **dict.fromkeys(["malformed", "fixture", "hooked"], "its tests cannot be run"),
        "needy": "its tests need no_such_module, which the sandbox's Python lacks",
    }


def test_programs_are_checked_on_inputs_and_outputs():
    mean = "a, b = map(int, input().split())\nprint(a + b, (a + b) / 2)"
    answers = {
        mean: True,
        f"```\nimport threading\nthreading.Thread(target=exec, args=[{mean!r}, {{}}]).start()\n```": True,
        f"{mean}\nprint()\nraise SystemExit(0)": True,
        mean.replace("/ 2", "/ 2 + 1e-9, sep='\\n'"): True,
        mean.replace("/ 2", "/ 2 + 1e-3"): False,
        mean.replace("a + b,", "float(a + b),"): False,
        f"{mean}\nprint(0)": False,
        f"{mean}\nraise SystemExit(1)": False,
        "print(3, 1.5)": False,
        "raise SystemExit(0)": False,
        "while True: pass": False,
    }
    tests = [{"input": "1 2\n", "output": "3 1.5\n"}, {"input": "2 2", "output": "4 2.000000"}]
    columns = {"inputs": ["1 2"], "outputs": ["3 1.5"]}
    filler = [
        {"id": n, "question": n, "tests": t, "answer": mean} for n, t in (("y", columns), ("z", json.dumps(columns)))
    ]
    found = labelled([{"id": "t", "question": "t", "tests": tests, "answer": a} for a in answers], "io-tests", filler)
    assert {answer: found[f"t#{n}"] == "correct" for n, answer in enumerate(answers, 1)} == answers


@pytest.mark.parametrize(
    "text",
    [
        "[[1, 2], [3, 4]]",
        "From [[0]] we get\n```json\n[\n  [1, 2],\n  [3, 4]\n]\n```\nwith the colours [1, 2] on top.",
        json.dumps({"output": [[1, 2], [3, 4]]}, indent=2),
        "Input:\n0 0\n\nOutput:\n1 2\n3 4\n\nThat is 2 rows.",
        "Not [[0, 0]], but:\n```\n12\n34\n```",
        "Output: 1 2\n3 4```\nConfidence:\n9",
        "[[1 2]\n [3 4]]",
        "|1|2|\r\n|3|4|\r\n",
    ],
)
def test_the_last_grid_is_the_answer(text):
    assert same_grid(text, "1 2\n3 4") and not same_grid(text, "1 2\n4 3") and not same_grid(text, "[[1, 2, 3, 4]]")


def with_proposer(server, **settings):
    Path("bench").mkdir()
    configure(Bench(Path("bench")), **{"models.proposer": server.model(**settings)})
    tasks = [{"question": f"Double {n}.", "tests": "assert double(7) == 14", "solution": RIGHT} for n in range(8)]
    write_jsonl(Path("tasks.jsonl"), [*tasks, {**tasks[0], "question": "Unsound.", "solution": WRONG}])
    return ["harness", "exam", "build", "bench", "--oracle", "python-tests", "--tasks", "tasks.jsonl", "--json"]


def test_a_proposers_answers_are_labelled_and_an_outage_loses_no_paid_call(server):
    def propose(call):
        number = int(call.prompt[7])
        return (
            chat(None, refusal="No.")
            if number == 0
            else f"<think>x</think>```python\n{(WRONG, RIGHT)[number % 2]}\n```"
        )

    command = [*with_proposer(server, concurrency=1), "--propose", "2"]
    server.answer = lambda call: propose(call) if len(server.calls) <= 6 else error(401)
    assert "Run the command again" in call(*command, expect=3).stderr
    assert [path.name for path in Path("bench").iterdir()] == ["bench.toml"]
    server.answer, server.calls = propose, []
    built = json.loads(call(*command).stdout)
    assert (len(server.calls), built["answers"], built["correct"], built["solve_rate"]) == (10, 16, 8, 0.5)
    assert [(each["id"], each["reason"][:14]) for each in built["left_out"]] == [
        ("9", "its reference "),
        *[("1", "no answer came")] * 2,
    ]
    assert not any(word in each.prompt for each in server.calls for word in ("assert", "return", "Unsound"))
    assert not any("think" in item["answer"] for item in stored("bench")) and not Path(".bench.draft").exists()


def test_ctrl_c_leaves_no_benchmark_and_the_same_command_goes_on():
    slow = [
        {**FILLER[0], "id": n, "question": f"q{n}", "answer": f"import select; select.select([], [], [], 0.1)\n{RIGHT}"}
        for n in range(30)
    ]
    command = [
        "harness",
        "exam",
        "build",
        "bench",
        "--oracle",
        "python-tests",
        "--tasks",
        write_jsonl(Path("t.jsonl"), slow),
    ]

    def outcomes(private):
        rows = Ledger(private)._database.query("SELECT body FROM events WHERE kind = 'Answered'")
        return sum(len(json.loads(body)["outcomes"]) for (body,) in rows)

    with started(*command) as process:
        eventually(Path(".bench.draft/private/ledger.sqlite-wal").exists)
        time.sleep(0.2)
        eventually(lambda: outcomes(Path(".bench.draft/private")) > 10)
        process.send_signal(signal.SIGINT)
        assert "Run the command again" in process.communicate()[1] and process.returncode == 130
    assert not Path("bench").exists()
    assert "30 of 30 answers" in call(*command).stdout
    assert outcomes(Path("bench/private")) == 2 * (30 + 30)  # two passes over the answers and the empty ones


@pytest.mark.parametrize(
    ("tasks", "answers", "message"),
    [
        ([{"question": "q", "tests": "x"}], None, "line 1: there is no column 'answer'. Give --answers FILE"),
        ([FILLER[0], {**FILLER[1], "tests": " "}], None, "line 2: column 'tests' is empty"),
        ([FILLER[0], {**FILLER[0], "tests": "x"}], None, "line 2: the same question has other tests.*line 1"),
        ([FILLER[0], {**FILLER[1], "id": "y"}], None, "line 2: the id 'y' is also at tasks.jsonl, line 1"),
        ([{**FILLER[0], "tests": [{"input": "", "output": ""}]}], None, "--oracle io-tests"),
        (FILLER, [{"task_id": "x", "completion": ""}], "answers.jsonl, line 1: 'x' in column 'task_id' is none of"),
        (FILLER, [{"id": "y", "question": "z", "answer": ""}], "its id is that of one task, and its question that of"),
        ([{**task, "reference": WRONG} for task in FILLER], None, "y is left out: its reference fails"),
        (FILLER, 1, r"Write a \[models.proposer\] table in bench/bench.toml"),
    ],
)
def test_bad_tasks_are_refused_by_line_and_leave_nothing(tasks, answers, message):
    answers = write_jsonl(Path("answers.jsonl"), answers) if isinstance(answers, list) else answers
    with pytest.raises(Refused, match=message):
        build(Path("bench"), "python-tests", write_jsonl(Path("tasks.jsonl"), tasks), answers)
    assert all(path.suffix == ".jsonl" for path in Path().iterdir())


def test_a_generated_exam_is_fresh_and_the_sandbox_agrees_with_every_planted_bug():
    one, two = (generate(Path(name), 60) for name in ("one", "two"))
    assert (one.marks, one.wrong_marks, one.left_out) == (120, [], []) and 0.25 < two.solve_rate < 0.75
    assert len({item["question"] for item in stored("one")} & {item["question"] for item in stored("two")}) < 3
    assert not any("assert" in json.dumps(item) for item in stored("one"))


def test_every_part_of_the_generator_is_right_and_no_trivial_feature_shows_its_bugs():
    material = bugs.generate(random.Random(0), 1000, quietly)
    for problem, text, mark in material.answers:
        try:
            exec(text + problem.tests, {})
        except AssertionError:
            assert mark == "incorrect", text
        else:
            assert mark == "correct", text
    items = [{"question": each.problem.question, "answer": each.text, "label": each.mark} for each in material.answers]
    assert create(Path("bench"), TASKS["verify"], write_jsonl(Path("items.jsonl"), items)).giveaways == []
