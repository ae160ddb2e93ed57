"""From a scaffold's file, a model and an effort to the exact command."""

import math
import re
import shlex
from pathlib import Path
from string import Template
from typing import Annotated, Literal

import msgspec

from moot_harness.bench.models import Model
from moot_harness.bench.settings import Settings
from moot_harness.models.dialects import DIALECTS
from moot_harness.records.events import AgentPlan
from moot_runner.protocols.spec import DEBATER, JUDGE
from moot_schemas.errors import Refused
from moot_schemas.manifest import MAX_MANIFEST, parse_toml
from moot_schemas.text import checked_name, one_line
from moot_schemas.wire import MODEL_URL, SDK_SETTINGS

SCAFFOLDS = Path(__file__).with_name("scaffolds")
UNSET = "unset"  # the effort of a model that has none
# A name goes into commands and settings files as it is.
_PLAIN = r"^\w[\w.:/@+-]*$"
_SHARED_ROLES = (JUDGE, DEBATER)


class _Way(msgspec.Struct, forbid_unknown_fields=True):
    api: Literal["chat", "responses", "messages"]
    command: list[str] = []
    env: dict[str, str] = {}


class _Scaffold(msgspec.Struct, forbid_unknown_fields=True):
    efforts: list[Annotated[str, msgspec.Meta(pattern=_PLAIN, max_length=20)]]
    version: Literal[1] = 1
    command: list[str] = []
    env: dict[str, str] = {}
    openai: _Way | None = None
    anthropic: _Way | None = None


def builtins() -> list[str]:
    return sorted(path.stem for path in SCAFFOLDS.glob("*.toml"))


def launch(scaffold: str, model: str, effort: str, settings: Settings, brief: str) -> tuple[list[str], AgentPlan]:
    """`scaffold` is a built-in's name or a file. `model` names a table of `settings.models`, or a model itself."""
    name, spec = _read(scaffold)
    if effort not in spec.efforts:
        raise Refused(f"{name} cannot take the effort {one_line(effort, 20)!r}. It takes {', '.join(spec.efforts)}.")
    table, found = find_model(model, settings)
    found = found or Model("anthropic" if model.startswith("claude") or not spec.openai else "openai", model or "?")
    way = _way_to(found, name, spec)
    if settings.agent.cost and found.get_prices() is None:
        raise Refused(f"`agent.cost` needs a [models] table for {found.name}, with `input_price` and `output_price`.")
    values = {"model": found.model, "effort": effort, "task": brief, "url": MODEL_URL}
    values |= {"max_tokens": str(settings.agent.max_tokens), "patience": str(math.ceil(2 * settings.compute.time + 60))}
    command = _command(name, [*spec.command, *way.command], values)
    env = {key: Template(value).safe_substitute(values) for key, value in (spec.env | way.env).items()}
    if "\0" in "".join([*command, *env, *env.values()]) or not all(re.fullmatch(r"\w+", key) for key in env):
        raise Refused(f"{name} has a null character, or a variable with an odd name.")
    chosen = msgspec.structs.replace(found, effort=None if effort == UNSET else effort)
    return command, AgentPlan(name, way.api, table, chosen, SDK_SETTINGS | env, brief)


def _way_to(model: Model, name: str, spec: _Scaffold) -> _Way:
    ways: dict[str, _Way] = {maker: way for maker in ("openai", "anthropic") if (way := getattr(spec, maker))}
    way = ways.get(model.api or "")
    if way is None or DIALECTS[way.api].provider != model.api:
        raise Refused(
            f"{name} needs a model of the provider {' or '.join(ways)}, or of one with the same API, "
            f"and {model.name}'s is {model.provider}."
        )
    if not re.match(_PLAIN, model.model) or len(model.model) > 200 or "\n" in model.model:
        raise Refused(f"An agent's model needs a plain name, not {one_line(model.model, 80)!r}.")
    if model.extra and DIALECTS[way.api].effort[0] in model.extra:
        raise Refused(f"The `extra` of {model.name} sets its effort, which for an agent is --effort.")
    return way


def _command(name: str, pieces: list[str], values: dict[str, str]) -> list[str]:
    """Where the effort is unset, the pieces that pass it are left out."""
    unset = values["effort"] == UNSET
    kept = [piece for piece in pieces if not (unset and "effort" in Template(piece).get_identifiers())]
    for needed in ("model",) if unset else ("model", "effort"):
        if not any(needed in Template(piece).get_identifiers() for piece in kept):
            raise Refused(f"The command of {name} has no ${needed}. Pass it explicitly, in a piece of its own.")
    try:
        return [Template(word).safe_substitute(values) for piece in kept for word in shlex.split(piece)]
    except ValueError as error:
        raise Refused(f"The command of {name} cannot be split into words: {error}.") from None


def find_model(name: str, settings: Settings) -> tuple[str | None, Model | None]:
    """A table of that name, else one for that model, preferably not the judge's."""
    fitting = [table for table, model in settings.models.items() if model.model == name]
    table = name if name in settings.models else min(fitting, key=_SHARED_ROLES.__contains__, default=None)
    return table, settings.models[table] if table else None


def withheld(settings: Settings, model: str) -> Settings:
    """The agent's model is not offered to its candidates, unless it is also the judge or the debater."""
    table, found = find_model(model, settings)
    if not (table and found) or table in _SHARED_ROLES:
        return settings
    hidden = msgspec.structs.replace(found, candidates=False)
    return msgspec.structs.replace(settings, models={**settings.models, table: hidden})


def _read(scaffold: str) -> tuple[str, _Scaffold]:
    path = SCAFFOLDS / f"{scaffold}.toml" if scaffold in builtins() else Path(scaffold)
    if not path.is_file():
        raise Refused(f"{one_line(scaffold, 80)!r} is neither a scaffold's file nor one of {', '.join(builtins())}.")
    if scaffold not in builtins() and path.stem in builtins():
        raise Refused(f"Give {path} another name, since the board would take it for the built-in {path.stem}.")
    with path.open("rb") as file:
        written = parse_toml(file.read(MAX_MANIFEST + 1), str(path))
    try:
        spec = msgspec.convert(written, _Scaffold)
    except msgspec.ValidationError as error:
        raise Refused(f"{path}: {str(error).replace('`$.', '`')}") from None
    if not (spec.openai or spec.anthropic):
        raise Refused(f"{path} needs an [openai] or an [anthropic] table, with the `api` that it speaks.")
    return checked_name(path.stem, "A scaffold's name"), spec
