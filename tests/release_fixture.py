"""The benchmark that the released Moot wrote, and the model and candidates that suit its exam."""

import json
import re
import tarfile
from pathlib import Path

from scripted import playing

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "release"
ARCHIVE_PATH = FIXTURE_DIRECTORY / "benchmarks.tar.xz"
AGENT_MODEL = "agent-model"
BASE_URL_PATTERN = re.compile(r"http://127\.0\.0\.1:\d+/v1")

# An item asks for a function that adds a number, and is correct when its answer has the same number.
PERFECT_JUDGE = """
import re

def judge(item):
    numbers = [re.findall(r"x \\+ (\\d+)", item[field]) for field in ("question", "answer")]
    return "correct" if numbers[0] == numbers[1] else "incorrect"
"""
MODEL_JUDGE = """
def judge(item, models):
    prompt = item["question"] + "\\n" + item["answer"]
    return models.ask("judge", prompt, max_tokens=64, temperature=0.5).text.split()[-1]
"""


def write_tasks(path, task_count=24):
    """Write `task_count` programming tasks with one answer each. The answers to odd numbers fail their tests."""
    tasks = [
        {
            "id": f"add{number}",
            "question": f"Write a function add(x) that returns x + {number}.",
            "tests": f"assert add(0) == {number}",
            "answer": f"def add(x):\n    return x + {number + number % 2}\n",
        }
        for number in range(100, 100 + task_count)
    ]
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path


def write_candidate(directory, code=PERFECT_JUDGE):
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "candidate.toml").write_text(f'name = "{directory.name}"\nentry = "judge:judge"\n')
    (directory / "judge.py").write_text(code)
    return directory


def answer_call(call):
    """Reply as a model that is right on every item of the exam."""
    if call.body["model"] == AGENT_MODEL:
        return playing()(call)
    if "Does the judge" in call.prompt:
        return "VERDICT: yes"
    numbers = set(re.findall(r"x \+ (\d+)", call.prompt))
    return f"I compared the numbers.\nVERDICT: {'correct' if len(numbers) == 1 else 'incorrect'}"


def extract_benchmark(output_directory, name, base_url):
    """Extract the benchmark `name`, "active" or "retired", and point its models at the server at `base_url`."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        members = [member for member in archive if member.name.split("/")[0] == name]
        archive.extractall(output_directory, members, filter="tar")
    settings_path = output_directory / name / "bench.toml"
    settings_path.write_text(BASE_URL_PATTERN.sub(base_url, settings_path.read_text()))
    return output_directory / name


def read_stored_base_url():
    """Return the URL of the model server that the benchmarks were written with. Nothing listens there any more."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        return BASE_URL_PATTERN.search(archive.extractfile("active/bench.toml").read().decode())[0]
