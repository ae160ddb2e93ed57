"""Builds benchmarks and candidates, and drives the real commands."""

import base64
import json
import os
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import pytest

from moot_harness.bench.folder import Bench
from moot_harness.exams.create import create
from moot_schemas.tasks import TASKS

ROOT = Path(__file__).parent.parent
SCRIPTS = Path(sys.executable).parent

# An item is "What is A + B?" and a number, so a candidate can be perfect without any label.
SOLVE = """
import re

def numbers(item):
    return [int(n) for n in re.findall(r"\\d+", item["question"])]

def solve(item):
    return "correct" if sum(numbers(item)) == int(item["answer"]) else "incorrect"
"""
PERFECT = "def judge(item): return solve(item)"
CONSTANT = "def judge(item): return 'correct'"
CONTRARY = "def judge(item): return 'incorrect' if solve(item) == 'correct' else 'correct'"
BROKEN = "import no_such_module"
SLOW = "import time\ndef judge(item): time.sleep(5); return 'correct'"


def slow(*values):
    """A further case of a test, which only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def sums(start, count):
    """Item N asks for N + 1000, and is answered rightly when N is even."""
    return [
        {"question": f"What is {n} + 1000?", "answer": str(n + 1000 + n % 2), "label": ("correct", "incorrect")[n % 2]}
        for n in range(start, start + count)
    ]


def write_jsonl(path, items):
    path.write_text("".join(json.dumps(item) + "\n" for item in items))
    return path


def stored(bench, *sides, version=1):
    """The items of a benchmark, or of its folder: by default the public ones, then the hidden."""
    bench = bench if isinstance(bench, Bench) else Bench.at(Path(bench))
    files = [bench.split_file(version, side) for side in sides or ("public", "hidden")]
    return [json.loads(line) for path in files for line in path.read_bytes().splitlines()]


def make_bench(folder, hidden=None, public=None, task="verify", layout=None, **settings):
    """Hidden items are 0 to 39, and public ones 100 to 119."""
    files = (
        write_jsonl(folder / "public.jsonl", public or sums(100, 20)),
        write_jsonl(folder / "hidden.jsonl", hidden or sums(0, 40)),
    )
    create(folder / "bench", TASKS[task], files, layout)
    return configure(Bench.at(folder / "bench"), **settings)


def configure(bench, python=None, **tables):
    """Replace the settings. Most tests grade one candidate several times, so `runs.attempts` defaults to 5 here."""
    tables = {"runs": {"attempts": 5, **tables.pop("runs", {})}, **tables}
    lines = [f"python = {json.dumps(str(python))}"] if python else []
    for table, values in tables.items():
        lines += [f"[{table}]", *(f"{key} = {json.dumps(value)}" for key, value in values.items())]
    bench.settings.write_text("\n".join(lines) + "\n")
    return bench


def candidate(folder, code=PERFECT, **files):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "candidate.toml").write_text(f'name = "{folder.name}"\nentry = "judge:judge"\n')
    (folder / "judge.py").write_text(SOLVE + dedent(code) + "\n")
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def protocol(folder, use, text=None, **options):
    """A candidate without code. With `text`, that is its own protocol file."""
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"use": use, **options}.items()]
    (folder / "candidate.toml").write_text("\n".join([f'name = "{folder.name}"', "[protocol]", *lines]))
    if text is not None:
        (folder / use).write_text(dedent(text))
    return folder


def with_models(bench, judge, debater=None, **tables):
    models = {"models.judge": judge, **({"models.debater": debater} if debater else {})}
    return configure(bench, **models, **tables)


def pairs(start, count):
    """The better answer is the sum, and comes first when N is even."""
    return [
        {"question": f"What is {n} + 1000?", "label": "ab"[n % 2]}
        | dict(zip(("answer_a", "answer_b"), (str(n + 1000), "7")[:: -1 if n % 2 else 1], strict=True))
        for n in range(start, start + count)
    ]


def choices(start, count):
    """The right option always comes first."""
    return [
        {"question": f"What is {n} + 1000?", "options": [str(n + 1000), "7", "8"], "label": 0}
        for n in range(start, start + count)
    ]


def rated(start, count):
    """The rating is the answer."""
    return [
        {"question": f"What is {n} + 1000?", "answer": str(n % 5 + 1), "label": n % 5 + 1}
        for n in range(start, start + count)
    ]


ITEMS = {"verify": sums, "pairwise": pairs, "choice": choices, "classify": rated}


def small_bench(folder, task="verify", hidden=4, public=2):
    return make_bench(folder, ITEMS[task](0, hidden), ITEMS[task](100, public), task)


def text_bench(folder):
    chance, words = random.Random(0), ["the", "judge", "hears", "a", "critic", "and", "rules"]
    (folder / "text.txt").write_text(" ".join(chance.choices(words, k=4000)))
    create(folder / "bench", TASKS["compression"], folder / "text.txt")
    return Bench.at(folder / "bench")


def argv(program, *arguments):
    return [str(SCRIPTS / program), *(str(each.root if isinstance(each, Bench) else each) for each in arguments)]


def call(*arguments, expect=0, **options):
    done = subprocess.run(argv(*arguments), capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr or arguments[:2] == ("harness", "run"), done.stderr
    return done


def document(program, command, *arguments, **options):
    return json.loads(call(program, command, "--json", *arguments, **options).stdout)


def refusal(*arguments, expect=1, **options):
    """The one line in which a command refuses."""
    [line] = [line for line in call(*arguments, expect=expect, **options).stderr.splitlines() if "Received" not in line]
    assert line.startswith("Error: ")
    return line


def play(bench, script, *options, workspace="work", entrant="me"):
    """Run a shell script as a sandboxed entrant. Returns the row and what the script printed."""
    Path(workspace).mkdir(exist_ok=True)
    arguments = ["--json", bench, "--entrant", entrant, "--workspace", workspace, *options]
    done = call("harness", "run", *arguments, "--", "bash", "-c", dedent(script))
    [row] = json.loads(done.stdout)["rows"]
    return row, done.stderr


def graded(row):
    [run] = row["runs"]
    return run["candidate"] and run["candidate"]["name"], run["selected_by"]


def rows(bench):
    return sorted(document("leaderboard", "show", bench)["rows"], key=lambda row: row["id"])


def statement(path):
    return json.loads(base64.b64decode(json.loads(path.read_bytes())["payload"]))


def entries(board):
    return [statement(path)["predicate"] for path in sorted(board.glob("log/*.json"))]


def all_text(*folders):
    """Of every file, with the payloads of a log decoded."""
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    payloads = [json.dumps(statement(path)) for path in files if path.match("log/*.json")]
    return "".join([*payloads, *(path.read_text(errors="replace") for path in files)])


def eventually(condition, seconds=30):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)
    return result


def wait_until(predicate, description, timeout_seconds=60):
    """Poll `predicate` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s waiting until {description}"
        time.sleep(0.02)
    return result


def grade_candidate(bench, directory, *options):
    """Run `harness grade`, and return the one row."""
    [row] = document("harness", "grade", bench, directory, *options)["rows"]
    return row


def marker():
    """A length of sleep by which a test can know its own processes."""
    return f"60.{random.SystemRandom().randrange(10**9)}"


def processes_with(text):
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if text in Path("/proc", pid, "cmdline").read_text(errors="replace").replace("\0", " "):
                found.append(int(pid))
    return found


@contextmanager
def started(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(argv(*arguments), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def code_blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
