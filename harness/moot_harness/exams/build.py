"""`harness exam build` and `generate`: answers are labelled by an oracle, and become a `verify` benchmark."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import Settings
from moot_harness.exams import PUBLIC_SHARE, bugs
from moot_harness.exams.create import Created, seal
from moot_harness.exams.draft import drafting, settings_of
from moot_harness.exams.layout import Layout
from moot_harness.exams.material import Answer, Material, read_answers, read_tasks
from moot_harness.exams.pile import Item, piling
from moot_harness.exams.proposer import Proposed, propose
from moot_harness.models.asking import PROPOSER, require_role
from moot_harness.models.gateway import Gateway
from moot_harness.oracles import GRID, PYTHON_TESTS, TIME_LIMIT
from moot_harness.oracles.labelling import Labelling, label
from moot_harness.oracles.problems import Oracle
from moot_harness.oracles.programs import Solution, Workshop
from moot_harness.progress import Progress, quietly
from moot_harness.together import blocking
from moot_schemas.errors import HarnessFault, Refused
from moot_schemas.tasks import TASKS, Task
from moot_schemas.text import counted, one_line


@dataclass(frozen=True)
class LeftOut:
    """A task's id, or an answer's: that with `#` and its number."""

    id: str
    reason: str


@dataclass(frozen=True)
class WrongMark:
    id: str
    mark: str
    label: str
    why: str


@dataclass(frozen=True)
class Built:
    """`answers` counts those labelled, and those that the proposer failed to give. `solve_rate` is of all these."""

    created: Created
    tasks: int
    answers: int
    correct: int
    solve_rate: float
    left_out: list[LeftOut]
    marks: int
    wrong_marks: list[WrongMark]


def build(
    root: Path,
    oracle: str,
    tasks: Path,
    answers: Path | int | None = None,
    layout: Layout | None = None,
    *,
    limit: int | None = None,
    time_limit: float = TIME_LIMIT,
    public_share: float = PUBLIC_SHARE,
    roles: Mapping[str, str] | None = None,
    progress: Progress = quietly,
) -> Built:
    """`answers` is a file, or how many the proposer is to write for each task. With None, `tasks` holds them."""
    layout, settings = layout or Layout(), settings_of(root, roles)
    task = layout.extend(TASKS["verify"])
    if isinstance(answers, int):
        require_role(settings, PROPOSER, Bench(root).settings)
    material = read_tasks(oracle, tasks, layout, answers=answers is None)
    if isinstance(answers, Path):
        read_answers(material, answers, layout, grid=oracle == GRID)
    if limit is not None:
        material.keep_first(limit)
    with drafting(root, resumable=True) as draft:
        builder = _Builder(draft, settings, Oracle(oracle, time_limit, list(material.problems.values())), progress)
        unanswered = builder.propose(material, answers) if isinstance(answers, int) else []
        return builder.finish(task, material, builder.label(material.answers), unanswered, public_share)


def generate(root: Path, tasks: int, *, public_share: float = PUBLIC_SHARE, progress: Progress = quietly) -> Built:
    """Small programs, half of them with a planted bug, drawn from the new benchmark's secret."""
    settings = settings_of(root)
    with drafting(root, resumable=True) as draft:
        material = bugs.generate(random.Random(draft.seed("programs")), tasks, progress)
        builder = _Builder(
            draft, settings, Oracle(PYTHON_TESTS, TIME_LIMIT, list(material.problems.values())), progress
        )
        built = builder.finish(TASKS["verify"], material, builder.label(material.answers), [], public_share)
        for wrong in built.wrong_marks:
            raise HarnessFault(f"The sandbox finds {wrong.id} {wrong.label}, against the generator ({wrong.why}).")
        return built


@dataclass(frozen=True)
class _Builder:
    draft: Bench
    settings: Settings
    oracle: Oracle
    progress: Progress

    def label(self, answers: list[Answer]) -> Labelling:
        workshop = Workshop(self.draft, self.settings, self.oracle.time_limit, self.progress)
        return blocking(label(self.oracle.kind, (Solution(each.problem, each.text) for each in answers), workshop))

    def propose(self, material: Material, each: int) -> list[LeftOut]:
        """Adds the proposer's answers, and returns the ones that it did not give. An unsound task costs no call."""
        unsound = self.label([Answer(problem, "") for problem in self.oracle.problems]).unsound
        material.answers += [Answer(problem, "") for problem in self.oracle.problems if problem.id in unsound]
        asked = [problem for problem in self.oracle.problems if problem.id not in unsound for _ in range(each)]

        async def ask() -> Proposed:
            async with Gateway(self.draft.private) as gateway:
                return await propose(gateway, self.settings, PROPOSER, self.oracle.kind, asked, self.progress)

        proposed = blocking(ask())
        if self.settings.offering(PROPOSER).bound[PROPOSER].candidates:
            material.notes.append("Candidates can ask the proposer's model, unless its table has `candidates = false`.")
        material.answers += proposed.answers
        material.notes += proposed.notes
        return [LeftOut(*failure) for failure in proposed.failures]

    def finish(
        self, task: Task, material: Material, labelling: Labelling, unanswered: list[LeftOut], public_share: float
    ) -> Built:
        left_out = [*(LeftOut(*flaw) for flaw in (material.left_out | labelling.unsound).items()), *unanswered]
        labels, wrong, marks = Counter[str](), list[WrongMark](), 0
        kept = len({each.problem.id for each in compress(material.answers, (r.label for r in labelling.rulings))})
        idle = len(material.problems) - len({answer.problem.id for answer in material.answers})
        with piling(task, self.draft.private) as pile:
            pile.begin(lambda place: f"the answer {one_line(next(islice(material.names(), place, None)), 80)}")
            ruled = zip(material.names(), material.answers, labelling.rulings, strict=True)
            for place, (name, (problem, text, mark), (verdict, why)) in enumerate(ruled):
                if verdict is None:
                    left_out += [] if problem.id in labelling.unsound else [LeftOut(name, why)]
                    continue
                fields = {"question": problem.question, "answer": text, **material.shown.get(problem.id, {})}
                pile.add(Item(name, verdict, fields, material.groups.get(problem.id)), place)
                labels[verdict] += 1
                marks += mark is not None
                wrong += [WrongMark(name, mark, verdict, why)] if mark and mark != verdict else []
            if kept < 2:
                why = "".join(f" {one_line(each.id, 60)} is left out: {each.reason}." for each in left_out[:3])
                raise Refused(f"An exam needs two tasks with a labelled answer, and there are {kept}.{why}")
            notes = [
                *material.notes,
                *labelling.notes,
                *[f"No answer was given for {counted(idle, 'task')}."] * bool(idle),
            ]
            self.oracle.write(self.draft.oracle)
            created = seal(self.draft, pile, public_share, notes)
        total = labels.total() + len(unanswered)
        return Built(created, kept, total, labels["correct"], labels["correct"] / total, left_out, marks, wrong)
