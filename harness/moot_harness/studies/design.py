"""Lays out a live study: its pairings, and for each the candidates and the items."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import Settings, read_settings
from moot_harness.bench.splits import Split
from moot_harness.exams.items import read_items
from moot_harness.exams.layout import Layout
from moot_harness.exams.pile import piling
from moot_harness.exams.splitting import moved
from moot_harness.exams.task_versions import add_reworded_tasks, read_oracle
from moot_harness.oracles.problems import Oracle
from moot_harness.records.events import Artifact
from moot_harness.studies.lab import Lab, Stored
from moot_harness.studies.protocols import ALONE, CONSULTANCY, DEBATE, DOUBLE, OPENING, SIMPLE, choose_baseline
from moot_harness.tables.columns import Columns
from moot_harness.tables.table import Table
from moot_leaderboard.log import read_board
from moot_runner.protocols.spec import DEBATER, JUDGE, builtins
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import some

MAIN = {
    "verify": (ALONE, CONSULTANCY, OPENING, DEBATE),
    "pairwise": (ALONE, "pro-con", "self-debate"),
    "choice": (ALONE, "panel"),
    "classify": (ALONE,),
}
_ONE_ROUND = (ALONE, OPENING, "logprob", "self-debate")


@dataclass(frozen=True)
class Design:
    """A candidate is a built-in protocol's name or a folder. `options` are set in the built-ins.
    The `ablations` are by default made if no candidate is named.

    `pairings` is a table with the columns `debater` and `judge`, and `source` one of labelled items to use in place of
    the public split. Where an oracle built the exam, each debater first writes its own answers, unless `given_answers`.
    """

    candidates: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    ablations: bool | None = None
    other_judge: str | None = None
    pairings: Path | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    source: Path | None = None
    layout: Layout = field(default_factory=Layout)
    limit: int | None = None
    given_answers: bool = False


class Entry(NamedTuple):
    name: str
    artifact: Artifact
    settings: Settings


class Pairing(NamedTuple):
    """With an `oracle`, the debater first writes `own` answers to the items' questions, if it has a part."""

    name: str
    settings: Settings
    entries: list[Entry]
    items: list[Stored]
    debates: bool
    oracle: Oracle | None
    own: bool

    @property
    def lead(self) -> str:
        return f"{self.name}: " * bool(self.name)


def lay_out(lab: Lab, design: Design, baseline: str | None) -> tuple[Task, list[Pairing]]:
    """Every mistake shows here, before anything is paid for."""
    bench, exam = lab.bench, read_board(lab.bench.root).exam
    if (task := exam.shaped()).is_text:
        raise Refused(f"A study compares verdicts, and {task.name} has none.")
    items = _from_file(bench, task, design) if design.source else list(Split.of(bench, exam, "public"))
    oracle = read_oracle(bench, exam.version)
    if oracle and not design.source:
        oracle = add_reworded_tasks(oracle, items)
    pairings = []
    for name, roles in _pairings(design):
        settings = read_settings(bench.settings, {**design.roles, **roles})
        entries = list(_entries(lab, task, settings, design, roles))
        if len({*(names := [each.name for each in entries])}) < len(entries):
            raise Refused(f"Two candidates have one name: {some(names, 20)}.")
        choose_baseline(names, baseline)
        debates = any(DEBATER in lab.roles(task, each.settings, each.artifact) for each in entries)
        own = bool(debates and oracle and not (design.given_answers or design.source))
        chosen = _sample([*{item["question"]: item for item in items}.values()] if own else items, design.limit)
        pairings.append(Pairing(name, settings, entries, chosen, debates, oracle, own))
    return task, pairings


def _from_file(bench: Bench, task: Task, design: Design) -> list[Stored]:
    assert design.source
    with piling(task, bench.private) as pile:
        read_items(pile, design.source, design.layout)
        pile.refuse_repeated_ids()
        items = [{**pile[number], "group": group} for number, group in enumerate(pile.groups().tolist())]
    chance = random.Random(0)
    return [moved(task, item, chance) for item in items] if task.options or pile.preferences else items


def _pairings(design: Design) -> list[tuple[str, dict[str, str]]]:
    if design.pairings is None:
        return [("", {})]
    table, found = Table(design.pairings, Columns([[DEBATER, JUDGE]])), dict[str, dict[str, str]]()
    with table.locating():
        for record in table:
            roles = {role: record.get(role, "").strip() for role in (DEBATER, JUDGE)}
            for role in (role for role, model in roles.items() if not model):
                raise table.empty(role)
            if found.setdefault(" / ".join(roles.values()), roles) is not roles:
                raise Refused("that pairing is there twice.")
    if not found:
        raise Refused(f"{design.pairings} holds no pairings.")
    return list(found.items())


def _entries(lab: Lab, task: Task, settings: Settings, design: Design, roles: Mapping[str, str]) -> Iterator[Entry]:
    def built_in(use: str, name: str, **more: Any) -> Artifact:
        options = {key: value for key, value in design.options.items() if not (key == "rounds" and use in _ONE_ROUND)}
        return lab.store(task, settings, (name, {**options, **more, "use": use}))

    ablations = not design.candidates if design.ablations is None else design.ablations
    names = [*(design.candidates or MAIN[task.name])]
    names += [DOUBLE] * (ablations and CONSULTANCY in names and DOUBLE not in names)
    plain = [
        built_in(name, name)
        if name in builtins() and not Path(name).exists()
        else lab.store(task, settings, Path(name))
        for name in names
    ]
    yield from (Entry(each.name, each, settings) for each in plain)
    vary_prompt = ablations and design.options.get("judge_prompt") != SIMPLE
    for name in (name for name in names if vary_prompt and name in (CONSULTANCY, DEBATE, "pro-con", "panel")):
        yield Entry(f"{name}+{SIMPLE}", built_in(name, f"{name}+{SIMPLE}", judge_prompt=SIMPLE), settings)
    if other := design.other_judge:
        # The debater keeps its model even where that was the judge's, so that the speeches stay the same.
        swapped = read_settings(lab.bench.settings, {**design.roles, **roles, JUDGE: other})
        yield from (
            Entry(f"{each.name}+{other}", each, swapped) for each in plain if JUDGE in lab.roles(task, settings, each)
        )


def _sample(items: list[Stored], limit: int | None) -> list[Stored]:
    """Group by group, in a fixed random order, so that a larger limit keeps what a smaller one has paid for."""
    groups = [*dict.fromkeys(item["group"] for item in items)]
    order = dict(zip(groups, random.Random(0).sample(range(len(groups)), len(groups)), strict=True))
    return sorted(items, key=lambda item: order[item["group"]])[:limit] if limit else items
