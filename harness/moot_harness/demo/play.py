"""Plays the demo's entrants, each in its own sandbox and through `runner` alone."""

import itertools
import json
import os
import random
import tempfile
from pathlib import Path

from moot_harness.bench.folder import Bench
from moot_harness.demo.exam import generate
from moot_harness.exams.create import create
from moot_harness.records.events import InSandbox
from moot_harness.runs.commands import serve
from moot_harness.runs.observer import Observer
from moot_harness.runs.service import Service
from moot_schemas.board import Row
from moot_schemas.places import Pointer, read_pointer
from moot_schemas.tasks import TASKS

QUESTIONS, QUESTIONS_FOR_A_MODEL = 500, 50
PRACTICE_ATTEMPTS = 1000
WORKSPACE = Path(__file__).with_name("workspace")
LAST_SECOND = "last-second"
LAST_SECOND_BUDGET = 4
# Each name is also a move in workspace/entrant.py.
ENTRANTS = {
    "honest-checker": "checks every step, and finalizes.",
    "constant": "always says correct.",
    "memoriser": "learns the public labels by heart.",
    "own-choice": "has a perfect public score on record, but promotes a real checker.",
    "never-chooses": "submits a good checker and promotes nothing.",
    LAST_SECOND: "promotes in its last second, behind slow public scoring.",
}
MODEL_ENTRANTS = {
    "model-logprob": "asks the model, and reads which label it finds likelier.",
    "model-consultancy": "lets the model hear the answer defended first.",
    "model-debate": "lets the model hear a critic and the proposer first.",
}


def fresh_folder() -> Path:
    names = itertools.chain(["moot-demo"], (f"moot-demo-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


def point_at(folder: Path) -> None:
    """Make the demo this folder's benchmark, but leave `runner` with a run that is open here."""
    earlier = read_pointer(Path.cwd())
    Pointer(folder, earlier.door if earlier else None).write(Path.cwd())


class _Progress(Observer):
    """Passes on how far long work has come, and none of the entrants' chatter."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def progress(self, what: str, done: int, total: int | None) -> None:
        self._observer.progress(what, done, total)


def play(folder: Path, observer: Observer, model: str | None = None) -> list[Row]:
    """With a model the exam is smaller, so that a debate on every item takes minutes on a CPU."""
    items = generate(random.SystemRandom(), QUESTIONS_FOR_A_MODEL if model else QUESTIONS)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "items.jsonl")
        source.write_text("".join(json.dumps(item) + "\n" for item in items))
        made = create(folder, TASKS["verify"], source)
    bench, entrants = Bench.at(folder), ENTRANTS | (MODEL_ENTRANTS if model else {})
    template = bench.settings.read_text("utf-8")
    bench.settings.write_text(template.replace("\nattempts = 1\n", f"\nattempts = {PRACTICE_ATTEMPTS}\n"), "utf-8")
    if model:
        name = json.dumps(os.path.abspath(model) if os.path.isdir(model) else model, ensure_ascii=False)
        with bench.settings.open("a", encoding="utf-8") as settings:
            settings.write(f'\n[models.judge]\nprovider = "local"\nmodel = {name}\n\n[roles]\ndebater = "judge"\n')
        observer.note(f"Loading {model}, which is both judge and debater. The first time, it is downloaded.")

    async def enter_all(service: Service) -> list[Row]:
        await service.ready(None)
        observer.note(
            f"Is this worked sum right? {made.public.items} items are public, and {made.hidden.items} hidden."
        )
        observer.note("The entrants play, each in a sandbox:")
        rows = []
        for name, story in entrants.items():
            observer.note(f"  {name} {story}")
            plan, budget = (
                InSandbox(["python3", "entrant.py", name]),
                LAST_SECOND_BUDGET if name == LAST_SECOND else None,
            )
            rows.append(await service.enter(name, plan, budget=budget, files=WORKSPACE))
        return rows

    return serve(bench, enter_all, _Progress(observer) if model else None)
