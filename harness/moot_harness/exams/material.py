"""Reads the tasks and answers that an oracle is to label."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from moot_harness.exams.items import ALIASES, refuse_shown_label, taken_columns
from moot_harness.exams.labels import Labels, plain
from moot_harness.exams.layout import Layout
from moot_harness.exams.task_records import CODE_FIELDS, NESTED_FIELDS, list_required_fields, read_problem
from moot_harness.oracles import GRID, grids
from moot_harness.oracles.problems import Problem
from moot_harness.tables.columns import Columns, plain_name
from moot_harness.tables.json_records import as_written
from moot_harness.tables.table import MAX_RECORD, Record, Table
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from moot_schemas.text import one_line

_FIELDS = ("task_id", "question", "tests", "entry_point", "reference", "answer", "label")
_REFERENCES = ("canonical_solution", "reference_solution", "reference_answer", "ground_truth", "gold", "target")
_ALIASES = {
    **ALIASES,
    "task_id": ("id", "name", "question_id", "problem_id"),
    "question": (*ALIASES["question"], "text", "description", "complete_prompt", "instruct_prompt"),
    "tests": ("test", "test_list", "test_cases", "input_output"),
    "reference": _REFERENCES,
}
# In a file that holds no answers to label, these are the right ones.
_OF_TASKS_ALONE = {"reference": (*_REFERENCES, "answer", "solution", "code", "output")}


class Answer(NamedTuple):
    """`mark` is the label that it came with, if any."""

    problem: Problem
    text: str
    mark: str | None = None


@dataclass
class Material:
    """`problems` is by question. `groups` and `shown` are by the problem's id, which is only its row if `numbered`.

    `left_out` has the reason for each task, by its id, that is not among `problems`.
    """

    problems: dict[str, Problem] = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)
    groups: dict[str, str] = field(default_factory=dict)
    shown: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    numbered: bool = False
    left_out: dict[str, str] = field(default_factory=dict)

    def keep_first(self, tasks: int) -> None:
        self.problems = dict(islice(self.problems.items(), tasks))
        self.answers = [answer for answer in self.answers if answer.problem.question in self.problems]

    def names(self) -> Iterator[str]:
        """Of the answers: the task's id, `#`, and the answer's number within the task."""
        numbers = Counter[str]()
        for answer in self.answers:
            numbers[answer.problem.id] += 1
            yield f"{answer.problem.id}#{numbers[answer.problem.id]}"


def read_tasks(kind: str, path: Path, layout: Layout, *, answers: bool | None) -> Material:
    """`answers` says whether the file has them too. With None, it may, and they are passed over."""
    if path.is_dir():
        if kind != GRID or answers or layout.show or layout.group_by:
            advice = "with --oracle grid and with --answers or --propose, and has no columns to show or group by"
            raise Refused(f"{path} is a folder. A folder of ARC tasks goes {advice}.")
        return _read_puzzles(path)
    code_fields = CODE_FIELDS.get(kind, ())
    layout.refuse_unknown([*_FIELDS, *code_fields, *layout.show])
    shapes = [[*required, *layout.show] for required in list_required_fields(kind)]
    optional = ["task_id", *code_fields, *["group"] * bool(layout.group_by)]
    optional += ["answer", "label"] * bool(answers)
    aliases = _ALIASES | (_OF_TASKS_ALONE if answers is False else {})
    nested = [*NESTED_FIELDS, *layout.show, *["reference", "answer"] * (kind == GRID)]
    # A column that is shown is still the tests or the reference, if its name says so.
    both = {
        field: name
        for name in layout.show
        for field in ("tests", "reference")
        if plain_name(name) in (field, *aliases[field])
    }
    table = layout.table(path, Columns(shapes, optional, mapped=both | layout.mapped, aliases=aliases, nested=nested))

    material, marks, places = Material(), _Marks(table, layout), dict[str, int]()
    with table.locating():
        for number, record in enumerate(table, 1):
            if answers and "answer" not in table.found:
                raise Refused("there is no column 'answer'. Give --answers FILE, --propose N, or --map answer=COLUMN.")
            refuse_shown_label(table, ("question", "answer", *layout.show))
            read = read_problem(kind, table, record, record.get("task_id", "").strip() or str(number))
            problem = material.problems.setdefault(read.question, read)
            if problem is read and places.setdefault(read.id, table.number) != table.number:
                earlier = table.where(places[read.id])
                raise Refused(f"the id {one_line(read.id, 60)!r} is also at {earlier}, with another question.")
            if problem != msgspec.structs.replace(read, id=problem.id):
                if "task_id" in table.found and read.id not in places:
                    # MBPP and CodeContests have such pairs. An item shows only the question, so one must go.
                    material.left_out[read.id] = f"{problem.id} has the same question, with other tests or reference"
                    continue
                raise Refused(
                    f"the same question has other tests or another reference at {table.where(places[problem.id])}."
                )
            if layout.group_by and not material.groups.setdefault(problem.id, plain(record.get("group", ""))):
                raise table.empty("group")
            shown = {name: as_written(record.get(name, "")) for name in layout.show}
            if shown and material.shown.setdefault(problem.id, shown) != shown:
                raise Refused("--show takes columns that belong to the task, and this one differs between its answers.")
            if answers:
                material.answers.append(marks.answer(problem, record))
    if not material.problems:
        raise Refused(f"{path} holds no tasks.")
    material.notes += [f"Candidates see each task's {field}, in {name}." for field, name in both.items()]
    material.numbered = "task_id" not in table.found
    material.notes += taken_columns(table, layout)
    return material


def read_answers(material: Material, path: Path, layout: Layout, *, grid: bool) -> None:
    """Each names its task by id, or repeats its question."""
    mapped = {name: column for name, column in layout.columns.items() if name in ("task_id", "answer", "label")}
    aliases = _ALIASES | {"question": (*_ALIASES["question"], layout.columns.get("question", "").casefold())}
    shapes = [["task_id", "answer"], ["question", "answer"]]
    table = layout.table(
        path, Columns(shapes, ["question", "label"], mapped=mapped, aliases=aliases, nested=["answer"] * grid)
    )
    by_id, marks = {problem.id: problem for problem in material.problems.values()}, _Marks(table, layout)
    with table.locating():
        for record in table:
            asked = material.problems.get(record.get("question", ""))
            key = "task_id" if "task_id" in table.found and not (asked and material.numbered) else "question"
            name = record.get(key, "")
            if key == "task_id" and name.strip() in material.left_out:
                continue
            if not (problem := by_id.get(name.strip()) if key == "task_id" else asked):
                example = f" The first is {one_line(next(iter(by_id)), 60)!r}." if key == "task_id" else ""
                raise Refused(f"{one_line(name, 60)!r} in column {table.found[key]!r} is none of the tasks.{example}")
            if asked not in (None, problem):
                raise Refused(f"its {table.found[key]} is that of one task, and its question that of another.")
            material.answers.append(marks.answer(problem, record))
    if not material.answers:
        raise Refused(f"{path} holds no answers.")
    material.notes += taken_columns(table, layout)


class _Marks:
    def __init__(self, table: Table, layout: Layout) -> None:
        self._table, self._layout = table, layout
        self._labels: Labels | None = None

    def answer(self, problem: Problem, record: Record) -> Answer:
        if "answer" not in record:
            raise self._table.empty("answer")
        record["answer"] = as_written(record["answer"])
        if not (written := record.get("label", "")).strip():
            return Answer(problem, record["answer"])
        self._labels = self._labels or Labels(TASKS["verify"], self._layout, self._table.found)
        return Answer(problem, record["answer"], self._labels.read(written, {}))


_Grid = Annotated[list[list[Annotated[int, msgspec.Meta(ge=0, le=9)]]], msgspec.Meta(min_length=1)]


class _Pair(msgspec.Struct):
    input: _Grid
    output: _Grid


class _Puzzle(msgspec.Struct):
    train: list[_Pair]
    test: list[_Pair]


def _read_puzzles(folder: Path) -> Material:
    """A JSON file for each puzzle. Each of its test pairs is a task, and they make one group."""
    material = Material()
    for path in sorted(path for path in folder.rglob("*.json") if not path.name.startswith(".")):
        try:
            with path.open(encoding="utf-8-sig") as file:
                puzzle = msgspec.json.decode(file.read(MAX_RECORD), type=_Puzzle)
        except (ValueError, RecursionError) as error:
            raise Refused(f"{path} is not an ARC task: {error}") from None
        for number, pair in enumerate(puzzle.test, 1):
            name = f"{path.stem}/{number}" if puzzle.test[1:] else path.stem
            question = grids.puzzle([(each.input, each.output) for each in puzzle.train], pair.input)
            if material.problems.setdefault(question, Problem(name, question, grids.written(pair.output))).id == name:
                if name in material.groups:
                    raise Refused(f"{path}: another file under {folder} has the same name.")
                material.groups[name] = path.stem
    if not material.problems:
        raise Refused(f"{folder} holds no .json files of ARC tasks.")
    return material
