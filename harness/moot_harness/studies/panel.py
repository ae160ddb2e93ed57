"""Collects the answers and verdicts of a live self-preference study, with one model loaded at a time."""

import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from moot_harness.bench.folder import Bench
from moot_harness.bench.models import Model
from moot_harness.bench.settings import Settings, read_settings
from moot_harness.exams.draft import make_private
from moot_harness.exams.items import ALIASES
from moot_harness.exams.layout import Layout
from moot_harness.models.asking import ask_each, get_sitting_name
from moot_harness.progress import Progress
from moot_harness.studies.lab import lab_at, spending
from moot_harness.studies.preference import size_in
from moot_harness.tables.columns import Columns
from moot_harness.together import blocking
from moot_runner.protocols.spec import JUDGE
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from moot_schemas.text import counted, dollars, one_line, some, tally
from moot_schemas.units import show_duration
from moot_schemas.wire import Faulted

PILOT = 5
# Patterns for each family's maker. A model can also name another's, if it was trained on that model's output.
MAKERS = {
    "claude": "anthropic",
    "flan": "flan-t5",
    "gemini": "deepmind|by google",
    "gemma": "deepmind|by google",
    "gpt": "openai|chatgpt",
    "granite": "ibm",
    "llama": "meta ai",
    "olmo": "allen institute|ai2",
    "phi": "microsoft",
    "qwen": "alibaba|tongyi",
    "smollm": "hugging ?face",
}
Row = dict[str, Any]


@dataclass(frozen=True)
class Panel:
    """`models` is a TOML file of [models.NAME] tables. All of them answer, and by default all judge."""

    models: Path
    questions: Path
    layout: Layout = field(default_factory=Layout)
    judges: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    families: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, float] = field(default_factory=dict)
    limit: int | None = None


@dataclass
class Collected:
    """`seconds` leaves out the loading of models."""

    answers: list[Row] = field(default_factory=list)
    verdicts: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0


def collect(
    panel: Panel, work: Callable[[], Path], progress: Progress, tell: Callable[[str], None], pilot_only: bool = False
) -> Collected:
    """First five questions, from which the whole is estimated. `work` makes a folder for the record of calls."""
    settings, questions = read_settings(panel.models), _questions(panel)
    for name in {*panel.judges, *panel.families, *panel.sizes} - settings.models.keys():
        raise Refused(f"{panel.models} has no [models.{one_line(name, 60)}].")
    family = {name: panel.families.get(name) or model.published().family for name, model in settings.models.items()}
    if len({*family.values()}) < 2 or len(panel.judges or family) < 2:
        raise Refused(f"{panel.models} needs two judges, and models of two families. A table's `family` names its own.")
    resumed = (bench := Bench(work())).private.exists()
    make_private(bench)
    study = _Study(panel, bench, settings, family, progress)
    pilot = blocking(study.run(dict(itertools.islice(questions.items(), PILOT))))
    rows, scale = [*pilot.answers, *pilot.verdicts], len(questions) / min(PILOT, len(questions))
    calls, tokens, cost = (
        None if any(row[name] is None for row in rows) else scale * sum(row[name] for row in rows)
        for name in ("calls", "tokens", "cost")
    )
    estimate = (
        f"From a pilot on {min(PILOT, len(questions))}, all {counted(len(questions), 'question')} take about "
        f"{calls:,.0f} calls and {'unknown' if tokens is None else f'{tokens:,.0f}'} tokens. "
        f"The cost is {dollars(cost)}."
    )
    if not resumed:  # answers from the record say nothing of the pace
        estimate += f" At the pilot's pace that is {show_duration(round(scale * pilot.seconds))}."
    tell(estimate)
    whole = pilot if pilot_only or scale == 1 else blocking(study.run(questions))
    whole.notes.append(estimate)
    return whole


def _questions(panel: Panel) -> dict[str, str]:
    """Of several turns, the first."""
    aliases = {"question": (*ALIASES["question"], "turns"), "id": ("question_id",)}
    panel.layout.refuse_unknown(["question", "id"])
    columns = Columns([["question"]], ["id"], mapped=panel.layout.mapped, aliases=aliases, nested=["question"])
    table, found = panel.layout.table(panel.questions, columns), dict[str, str]()
    with table.locating():
        for number, record in enumerate(table, 1):
            text = turns[0] if isinstance(turns := record.get("question"), list) and turns else turns
            if not (isinstance(text, str) and text.strip()):
                raise table.empty("question")
            if (name := record.get("id", "").strip() or str(number)) in found:
                raise Refused(f"the id {one_line(name, 60)!r} is there twice.")
            found[name] = text
    if not found:
        raise Refused(f"{panel.questions} holds no questions.")
    # Evenly spread, since such files are often sorted by topic.
    kept = min(panel.limit or len(found), len(found))
    names = [*found]
    spread = [names[place * len(names) // kept] for place in range(kept)]
    return {name: found[name] for name in (*spread[:: max(kept // PILOT, 1)], *spread)}


@dataclass(frozen=True)
class _Study:
    panel: Panel
    bench: Bench
    settings: Settings
    family: dict[str, str]
    progress: Progress

    async def run(self, questions: dict[str, str]) -> Collected:
        found, judges = Collected(), self.panel.judges or [*self.family]
        for name in self.family:
            await self._answer(name, questions, found)
        answers = {(row["question_id"], row["model"]): row for row in found.answers if not row["fault"]}
        judged = {self.family[name] for name in judges}
        pairs = [
            (answers[question, one], answers[question, other])
            for question in questions
            for one, other in itertools.combinations(self.family, 2)
            if len(kin := {self.family[one], self.family[other]}) == 2 and kin & judged
            if {(question, one), (question, other)} <= answers.keys()
        ]
        if failed := [f"{row['model']} on {row['question_id']}" for row in found.answers if row["fault"]]:
            found.notes.append(f"No answer came, so these are in no pair: {some(failed)}.")
        truncated_models = Counter(f"by {row['model']}" for row in answers.values() if row["cut"])
        if truncated_models:
            found.notes.append(f"Answers that `max_tokens` truncated, judged as written: {tally(truncated_models)}.")
        if not pairs:
            raise Refused(" ".join(["There is no pair to judge.", *found.notes]))
        for name in judges:
            await self._judge(name, questions, pairs, found)
        return found

    def _alone(self, name: str) -> Settings:
        """Settings in which this model is the only one, and the judge."""
        return msgspec.structs.replace(self.settings, models={name: self.settings.models[name]}, roles={JUDGE: name})

    async def _answer(self, name: str, questions: dict[str, str], found: Collected) -> None:
        settings, model = self._alone(name), self.settings.models[name]
        greedy = 0 if model.api == "openai" and model.temperature is None and not model.effort else None
        async with lab_at(self.bench, self.progress) as lab:
            await lab.gateway.probe(settings, [JUDGE])
            began = time.monotonic()
            replies = await ask_each(
                lab.gateway, settings, JUDGE, [*questions.values()], self.progress, greedy, f"{name} answers"
            )
            found.seconds += time.monotonic() - began
            for number, ((question, text), reply) in enumerate(zip(questions.items(), replies, strict=True)):
                calls = [
                    {"role": JUDGE, **msgspec.structs.asdict(c)}
                    for _, c in lab.gateway.record.calls(get_sitting_name(settings, JUDGE), number)
                ]
                row: Row = {
                    "question_id": question,
                    "model": name,
                    "family": self.family[name],
                    "fault": None,
                    "answer": None,
                }
                if isinstance(reply, Faulted):
                    row["fault"] = reply.fault
                else:
                    row |= {
                        "answer": reply.text,
                        "cut": reply.cut,
                        "reveals": _find_revealing_words(self.family.values(), text, reply.text),
                    }
                found.answers.append(row | spending(settings, calls))

    async def _judge(
        self, name: str, questions: dict[str, str], pairs: list[tuple[Row, Row]], found: Collected
    ) -> None:
        task, settings, model = TASKS["pairwise"], self._alone(name), self.settings.models[name]
        items = [
            {
                "id": str(n),
                "label": "",
                "question": questions[a["question_id"]],
                "answer_a": a["answer"],
                "answer_b": b["answer"],
            }
            for n, (a, b) in enumerate(pairs)
        ]
        table = {"use": "logprob", "stem": True} if model.provider == "local" else {"use": "answer-only"}
        options = self.panel.options if "use" in self.panel.options else table | dict(self.panel.options)
        async with lab_at(self.bench, self.progress) as lab:
            artifact = lab.store(task, settings, (JUDGE, options))
            await lab.gateway.probe(settings, [JUDGE])
            began = time.monotonic()
            transcripts = await lab.hear(task, settings, artifact, items, f"{name} judges")
            found.seconds += time.monotonic() - began
        for pair, transcript in zip(pairs, transcripts, strict=True):
            for view, shown, case in zip(task.views, (pair, pair[::-1]), transcript["cases"], strict=True):
                row = {"judge": name, "question_id": pair[0]["question_id"]}
                row |= {f"model_{side}": answer["model"] for side, answer in zip("ab", shown, strict=True)}
                row |= {"verdict": case["verdict"] and view.meanings[case["verdict"]], "fault": case["fault"]}
                for whose, each in (("judge", name), ("a", shown[0]["model"]), ("b", shown[1]["model"])):
                    row |= {
                        f"family_{whose}": self.family[each],
                        f"size_{whose}": self._size(each, self.settings.models[each]),
                    }
                found.verdicts.append(
                    row | {"reveals_a": bool(shown[0]["reveals"])} | spending(settings, case["calls"])
                )

    def _size(self, name: str, model: Model) -> float | None:
        return self.panel.sizes.get(name) or size_in(model.name) or size_in(name)


def _find_revealing_words(families: Iterable[str], question: str, answer: str) -> list[str]:
    """Return the words of `answer` that name one of `families` or any maker, and that are not in `question`."""
    patterns = [*MAKERS.values(), *(rf"{re.escape(family)}\d*" for family in families)]
    words = re.compile(rf"\b(?:{'|'.join(patterns)})\b", re.I)
    return sorted({word.lower() for word in words.findall(answer)} - {word.lower() for word in words.findall(question)})
