"""Fresh random exams, so that nothing can be tuned to its input, and the candidates and models that sit them."""

import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from measure import cost

ROOT = Path(__file__).resolve().parent.parent
TRIVIAL, OTHERS = ROOT / "examples/verify/always-correct", ROOT / "benchmarks/others"


def write_items(path, count, words, answers_per_question=1):
    chance = random.Random()
    vocabulary = [chance.randbytes(chance.randint(1, 4)).hex() for _ in range(5000)]
    with open(path, "w") as file:
        for number in range(count):
            if number % answers_per_question == 0:
                question = f"{path} {number} " + " ".join(chance.choices(vocabulary, k=words // 3))
            answer = " ".join(chance.choices(vocabulary, k=words - words // 3))
            label = chance.choice(["correct", "incorrect"])
            print(json.dumps({"question": question, "answer": answer, "label": label}), file=file)


def data_folder(part):
    if "MOOT_DATA" in os.environ:
        return Path(os.environ["MOOT_DATA"])
    return print(f"{part} is skipped: MOOT_DATA does not name the folder of public data sets", file=sys.stderr)


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def init(bench, hidden, public_items=100):
    shutil.rmtree(bench, ignore_errors=True)
    write_items("public.jsonl", public_items, 30)
    init_cost = cost("harness", "init", bench, "--task", "verify", "--public", "public.jsonl", "--hidden", hidden)
    allow_repeated_grading(bench)
    return init_cost


def allow_repeated_grading(bench):
    settings = Path(bench, "bench.toml")
    settings.write_text(settings.read_text().replace("\nattempts = 1\n", "\nattempts = 1000\n"))


def bind(bench, model):
    """One model is judge and debater."""
    with open(f"{bench}/bench.toml", "a") as settings:
        settings.write(f'[models.judge]\n{_keys(model)}[roles]\ndebater = "judge"\n')
    return bench


def protocol(use, **options):
    Path(use).mkdir(exist_ok=True)
    Path(use, "candidate.toml").write_text(f'name = "{use}"\n[protocol]\n' + _keys({"use": use, **options}))
    return use


def _keys(table):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())


@contextmanager
def served_model(latency):
    """The table of a model on a stand-in server."""
    with subprocess.Popen([sys.executable, OTHERS / "server.py", str(latency)], stdout=subprocess.PIPE) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
            yield {"provider": "openai", "model": "m", "base_url": url, "concurrency": 256}
        finally:
            process.kill()
