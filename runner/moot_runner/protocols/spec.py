"""A protocol file, checked. Every mistake in one is found here, before anything runs."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from string import Template
from typing import Any

from moot_runner.protocols.logprob import find_token_conflict
from moot_runner.protocols.wording import JUDGE_PROMPTS, get_wording
from moot_runner.verdicts import get_rules_version
from moot_schemas.bundle import checked_path
from moot_schemas.errors import Refused
from moot_schemas.manifest import MANIFEST, MAX_MANIFEST, parse_toml
from moot_schemas.tasks import Task
from moot_schemas.text import one_line

BUILTIN = Path(__file__).with_name("builtin")
JUDGE, DEBATER = "judge", "debater"
MAX_ROUNDS = 8
MAX_SPEAKERS = 40
PLACEHOLDERS = ("ask", "pro", "con", "labels", "judge_prompt", "option")
_VERSION_1_DEFAULTS = {"speech_tokens": 512, "judge_tokens": 1024}


@dataclass(frozen=True)
class Options:
    """Set at the top of a protocol file, or in a manifest's [protocol] table, which wins.

    If `speech_tokens` or `judge_tokens` is None, the `max_tokens` that the operator set for the model applies.
    """

    rounds: int = 1
    speech_tokens: int | None = None
    judge_tokens: int | None = None
    retries: int = 1
    judge_prompt: str = "checking"
    read: str = "text"
    stem: str | bool = False
    both_orders: bool = False
    temperature: float | None = None


@dataclass(frozen=True)
class Speaker:
    """`sees` names fields of the item and `hears` earlier speakers. None means all of them."""

    name: str
    role: str
    prompt: str
    sees: list[str] | None = None
    hears: list[str] | None = None
    max_tokens: int | None = None
    stance: bool = False
    for_each_option: bool = False


@dataclass(frozen=True)
class Protocol:
    """`turns` has its rounds written out, and is followed by the judge's `ruling`.

    The verdicts of `extra_rulings` are recorded beside the item's, and do not change it.
    """

    task: Task
    options: Options
    turns: list[list[Speaker]]
    ruling: Speaker
    extra_rulings: list[Speaker]

    @property
    def roles(self) -> set[str]:
        return {JUDGE, *(speaker.role for turn in self.turns for speaker in turn)}


Rule = tuple[str, Callable[[Any], bool]]


def _whole(low: int, high: int) -> Rule:
    return f"a whole number from {low} to {high:,}", lambda value: type(value) is int and low <= value <= high


def _one_of(*choices: str) -> Rule:
    return " or ".join(f'"{choice}"' for choice in choices), lambda value: value in choices


def _list_of(kind: type, what: str) -> Rule:
    return f"a list of {what}", lambda value: type(value) is list and all(type(each) is kind for each in value)


_FLAG: Rule = "true or false", lambda value: type(value) is bool
_NAME: Rule = "a short name", lambda value: type(value) is str and 0 < len(value) <= 40 and value.isprintable()
_TOKENS = _whole(1, 1_000_000)
_OPTIONS: dict[str, Rule] = {
    "rounds": _whole(1, MAX_ROUNDS),
    "speech_tokens": _TOKENS,
    "judge_tokens": _TOKENS,
    "retries": _whole(0, 3),
    "judge_prompt": _one_of(*JUDGE_PROMPTS),
    "read": _one_of("text", "logprob"),
    "stem": ("text, true or false", lambda value: type(value) in (str, bool)),
    "both_orders": _FLAG,
    "temperature": ("a number from 0 to 2", lambda value: type(value) in (int, float) and 0 <= value <= 2),
}
_FILE = {
    **_OPTIONS,
    "version": _whole(1, 1),
    "tasks": _list_of(str, "names"),
    "turn": _list_of(dict, "[[turn]] tables"),
}
_TURN = {"repeat": _FLAG, "speaker": _list_of(dict, "[[turn.speaker]] tables")}
_SPEAKER: dict[str, Rule] = {
    "name": _NAME,
    "role": _NAME,
    "prompt": ("text", lambda value: type(value) is str),
    "sees": _list_of(str, "fields"),
    "hears": _list_of(str, "speakers"),
    "max_tokens": _TOKENS,
    "stance": _FLAG,
    "for_each_option": _FLAG,
}


def builtins() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.toml"))


def load_protocol(chosen: Mapping[str, Any], folder: Path, task: Task) -> Protocol:
    """`chosen` is a manifest's [protocol] table, and `folder` the candidate's."""
    _check(chosen, {**_OPTIONS, "use": ("text", lambda value: type(value) is str)}, f"{MANIFEST}, [protocol]", "use")
    use = chosen["use"]
    path = BUILTIN / f"{use}.toml" if use in builtins() else folder / checked_path(use.removeprefix("./") or "?")
    if not path.is_file():
        raise Refused(
            f"{MANIFEST}: `use` names neither a file of the candidate nor a built-in protocol "
            f"({', '.join(builtins())}): {one_line(use, 60)!r}."
        )
    with path.open("rb") as file:
        written = parse_toml(file.read(MAX_MANIFEST + 1), use)
    _check(written, _FILE, use, "turn")
    if task.name not in written.get("tasks", [task.name]):
        raise Refused(f"The protocol {use} is for {' and '.join(written['tasks'])}, and this benchmark is {task.name}.")
    defaults = _VERSION_1_DEFAULTS if get_rules_version() == 1 else {}
    values: dict[str, Any] = {**defaults, **written, **chosen}
    options = Options(**{field.name: values[field.name] for field in fields(Options) if field.name in values})
    if "rounds" in chosen and not any(turn.get("repeat") for turn in written["turn"]):
        raise Refused(f"{MANIFEST}: `rounds` does nothing, since {use} repeats no turn.")
    if options.read != "logprob" and (options.stem or options.both_orders):
        raise Refused(f'{use}: `stem` and `both_orders` need read = "logprob".')
    # The labels of a task with options depend on the item, so the interpreter checks them.
    if options.read == "logprob" and not task.options:
        conflict = find_token_conflict(get_wording(task).get_tokens(task.labels).values())
        if conflict:
            raise Refused(f"{use}: {conflict}")

    *turns, last = _turns(written["turn"], options.rounds, task, use) or [[]]
    if {(each.role, each.for_each_option) for each in last} != {(JUDGE, False)} or written["turn"][-1].get("repeat"):
        raise Refused(
            f'{use}: the last turn must have one speaker or more, each with role = "{JUDGE}", and no `repeat`.'
        )
    if options.both_orders and (len(task.views) < 2 or turns):
        raise Refused(f"{use}: `both_orders` is for pairs, and for a protocol without speeches.")
    # Rules version 1 had one ruling, so a replay of its double consultancy has no recorded call for the second.
    extra_rulings = last[1:] if get_rules_version() > 1 else []
    return Protocol(task, options, turns, last[0], extra_rulings)


def _turns(written: list[dict[str, Any]], rounds: int, task: Task, source: str) -> list[list[Speaker]]:
    """Neighbouring turns with `repeat` make one round."""
    turns: list[list[Speaker]] = []
    round_: list[list[Speaker]] = []
    for number, turn in enumerate(written, 1):
        where = f"{source}, turn {number}"
        _check(turn, _TURN, where, "speaker")
        speakers = [_speaker(each, task, f"{where}, speaker {n}") for n, each in enumerate(turn["speaker"], 1)]
        if not speakers or len({speaker.name for speaker in speakers}) < len(speakers):
            raise Refused(f"{where}: it needs speakers, each with a `name` of its own.")
        if turn.get("repeat"):
            round_.append(speakers)
        else:
            turns, round_ = [*turns, *round_ * rounds, speakers], []
    everyone = [speaker for turn in turns for speaker in turn]
    if sum(len(turn["speaker"]) for turn in written) > MAX_SPEAKERS:
        raise Refused(f"{source} has more than the limit of {MAX_SPEAKERS} speakers.")
    for speaker in everyone:
        _known(speaker.hears or [], {each.name for each in everyone}, f"{source}, `hears` of {speaker.name}")
    return turns


def _speaker(keys: dict[str, Any], task: Task, where: str) -> Speaker:
    _check(keys, _SPEAKER, where, "name", "role", "prompt")
    speaker = Speaker(**keys)
    _known(speaker.sees or [], task.fields, f"{where}, `sees`")
    usable = PLACEHOLDERS if speaker.for_each_option else PLACEHOLDERS[:-1]
    _known(Template(speaker.prompt).get_identifiers(), usable, f"{where}, a $placeholder in `prompt`")
    if speaker.for_each_option and not task.options:
        raise Refused(f"{where}: `for_each_option` needs a task with options, and {task.name} has none.")
    return speaker


def _check(keys: Mapping[str, Any], rules: Mapping[str, Rule], where: str, *required: str) -> None:
    _known(keys, rules, f"{where}, a key")
    for key in required:
        if key not in keys:
            raise Refused(f"{where}: `{key}` is missing.")
    for key, value in keys.items():
        if not rules[key][1](value):
            raise Refused(f"{where}: `{key}` must be {rules[key][0]}, not {one_line(repr(value), 40)}.")


def _known(names: Any, known: Any, where: str) -> None:
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name[:60], known, 1)
            advice = f"Did you mean `{near[0]}`?" if near else f"It takes {', '.join(sorted(known))}."
            raise Refused(f"{where}: `{one_line(name, 40)}` is unknown. {advice}")
