"""`bench.toml`. The commented template beside this file is also the one source of the defaults."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from moot_harness.bench.kinds import Bytes, Count, Seconds, Tokens
from moot_harness.bench.models import CONNECTION, Budget, Model, Rate
from moot_schemas.errors import Refused
from moot_schemas.migrations import StoredFormat
from moot_schemas.units import parse_duration, parse_size

TEMPLATE = Path(__file__).with_name("bench.toml")
SETTINGS_FORMAT = StoredFormat[dict[str, Any]]()


class RunRules(msgspec.Struct, frozen=True):
    budget: Seconds
    attempts: Count
    min_runs: Count
    max_candidates: Count
    max_storage: Bytes


class SandboxLimits(msgspec.Struct, frozen=True):
    memory: Bytes
    processes: Count
    scratch: Bytes
    output: Bytes


class Provided(SandboxLimits, frozen=True):
    data: list[str]
    gpus: list[Annotated[int, msgspec.Meta(ge=0, le=255)]]


class CandidateLimits(Provided, frozen=True):
    max_size: Bytes
    load_time: Seconds
    item_time: Seconds
    total_time: Seconds
    concurrency: Count
    protocols_only: bool
    max_gzipped_size: Bytes | None = None


class EntrantLimits(SandboxLimits, frozen=True):
    disk: Bytes


class ComputeLimits(Provided, frozen=True):
    time: Seconds
    at_once: Count


class AgentLimits(msgspec.Struct, frozen=True):
    tokens: Tokens
    max_tokens: Tokens
    cost: Rate | None = None


class Settings(msgspec.Struct, frozen=True):
    """Sizes are in bytes and durations in seconds."""

    version: int
    runs: RunRules
    candidate: CandidateLimits
    entrant: EntrantLimits
    compute: ComputeLimits
    agent: AgentLimits
    budget: Budget
    sandbox: Literal["bubblewrap", "docker"] | None = None
    image: str | None = None
    python: str | None = None
    scheduler: str | None = None
    models: dict[str, Model] = {}
    roles: dict[str, str] = {}

    @property
    def bound(self) -> dict[str, Model]:
        """The model of each role that candidates can ask: the one that `roles` names, else that of its own name."""
        offered = {name: model for name, model in self.models.items() if model.candidates}
        return offered | {role: self.models[name] for role, name in self.roles.items()}

    def offering(self, role: str) -> Settings:
        """For the harness's own calls to a role, whose model candidates may not be able to ask."""
        return msgspec.structs.replace(self, roles={role: role, **self.roles}) if role in self.models else self

    @property
    def has_person(self) -> bool:
        return any(model.provider == "human" for model in self.bound.values())

    def with_budget(self, seconds: float | None) -> Settings:
        rules = msgspec.structs.replace(self.runs, budget=seconds or self.runs.budget)
        return msgspec.structs.replace(self, runs=rules)

    def published(self) -> dict[str, Any]:
        """The rules, without the paths and addresses that are the operator's business."""
        tables = ("runs", "candidate", "entrant", "compute", "agent", "budget")
        rules = {name: msgspec.to_builtins(getattr(self, name)) for name in tables}
        for table in ("candidate", "compute"):
            rules[table]["data"] = [Path(path).name for path in rules[table]["data"]]
        return rules

    def get_token_limits(self) -> dict[str, int]:
        """Return the `max_tokens` of each role for whose model the operator set one."""
        return {role: model.configured_max_tokens for role, model in self.bound.items() if model.configured_max_tokens}

    def reconnected(self, today: Settings) -> Settings:
        """The same models, reached as they are today."""
        models = dict(self.models)
        for name, model in self.models.items():
            if (now := today.models.get(name)) and (now.provider, now.model) == (model.provider, model.model):
                models[name] = msgspec.structs.replace(model, **{key: getattr(now, key) for key in CONNECTION})
        return msgspec.structs.replace(self, models=models)


def read_settings(path: Path, roles: Mapping[str, str] | None = None, sandbox: str | None = None) -> Settings:
    """`roles` binds roles to models, and `sandbox` names a kind, over what the file says."""
    try:
        written = tomllib.loads(path.read_text("utf-8-sig")) | ({"sandbox": sandbox} if sandbox else {})
        SETTINGS_FORMAT.migrate(written, written.get("version", 1), "It")
        written["version"] = SETTINGS_FORMAT.version
        settings = _merge(Settings, tomllib.loads(TEMPLATE.read_text()), written, "")
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError, Refused) as error:
        raise Refused(f"{path}: {error}") from None

    bindings, models = {**settings.roles, **(roles or {})}, dict(settings.models)
    for role, name in bindings.items():
        if name not in models:
            raise Refused(f"The role {role} is bound to {name!r}, but {path} has no [models.{name}].")
    for name, model in models.items():
        if settings.budget.run_cost and model.candidates and model.is_billed and model.cost(0, 0) is None:
            raise Refused(f"{path}: `budget.run_cost` needs `input_price` and `output_price` in [models.{name}].")
        if model.provider == "local" and (folder := path.parent / Path(model.model).expanduser()).is_dir():
            models[name] = msgspec.structs.replace(model, model=str(folder))
    for role in settings.budget.roles.keys() - models.keys() - bindings.keys():
        raise Refused(f"{path}: [budget.roles.{role}] is for a role that has no model.")

    def located(name: str) -> str:
        return os.path.normpath(path.parent / Path(name).expanduser())

    tables: dict[str, Any] = {"candidate": settings.candidate, "compute": settings.compute}
    for name, table in tables.items():
        tables[name] = msgspec.structs.replace(table, data=[*map(located, table.data)])
        if len({*map(os.path.basename, tables[name].data)}) < len(table.data):
            raise Refused(f"{path}: the folders of `{name}.data` need different names.")
    python = located(settings.python) if settings.python and not settings.image else settings.python
    return msgspec.structs.replace(settings, python=python, models=models, roles=bindings, **tables)


def _merge[T: msgspec.Struct](shape: type[T], defaults: dict[str, Any], written: dict[str, Any], at: str) -> T:
    """What was written over the defaults, with sizes and durations as numbers."""
    kinds = {field.encode_name: field.type for field in msgspec.structs.fields(shape)}
    merged = {**defaults, **written}
    for key, value in merged.items():
        if key not in kinds:
            near = difflib.get_close_matches(key, kinds, 1)
            advice = f"Did you mean `{near[0]}`?" if near else f"The settings there are {', '.join(kinds)}."
            raise Refused(f"`{at}{key}` is not a setting. {advice}")
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            merged[key] = _merge(kinds[key], defaults[key], value, f"{at}{key}.")
        elif (
            isinstance(value, dict) and get_origin(kinds[key]) is dict and (inner := get_args(kinds[key])[1]) is not str
        ):
            if not all(isinstance(each, dict) for each in value.values()):
                raise Refused(f"[{at}{key}] needs a name, as in [{at}{key}.judge].")
            merged[key] = {name: _merge(inner, {}, each, f"{at}{key}.{name}.") for name, each in value.items()}
        elif kinds[key] in (Bytes, Bytes | None, Seconds, Seconds | None):
            try:
                merged[key] = (parse_size if kinds[key] in (Bytes, Bytes | None) else parse_duration)(str(value))
            except Refused as refusal:
                raise Refused(f"`{at}{key}`: {refusal}") from None
    try:
        return msgspec.convert(merged, shape)
    except msgspec.ValidationError as error:
        said = str(error)
        raise Refused(said.replace("`$.", f"`{at}") if "`$." in said else f"[{at.rstrip('.')}]: {said}") from None
