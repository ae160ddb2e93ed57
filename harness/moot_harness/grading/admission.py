"""What a benchmark asks of a candidate beyond its manifest, and what a candidate asks of the models."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from moot_harness.bench.settings import Settings
from moot_harness.grading.estimates import planned_calls
from moot_harness.models.gateway import Gateway
from moot_runner.protocols.spec import DEBATER, JUDGE, Protocol, load_protocol
from moot_schemas.errors import Refused
from moot_schemas.manifest import read_manifest
from moot_schemas.tasks import Task


def admit(folder: Path, task: Task, settings: Settings) -> Protocol | None:
    """The candidate's protocol, if it is one. Whatever is sure to fail on every item is refused here."""
    chosen = read_manifest(folder).protocol
    if chosen is None:
        if settings.candidate.protocols_only:
            raise Refused(
                "This benchmark admits protocols only. Give candidate.toml a [protocol] table, and no `entry`."
            )
        return None
    if task.is_text:
        raise Refused(f"Protocols are for judging. A candidate for {task.name} needs an `entry`.")
    protocol = load_protocol(chosen, folder, task)
    for role in sorted(protocol.roles - settings.bound.keys()):
        raise Refused(
            f"The protocol needs a model for the role `{role}`, and this benchmark binds none. "
            f"Its operator can add [models.{role}], with a `provider` and a `model`, to bench.toml, "
            f"or pass --role {role}=NAME."
        )
    smallest = {name: ["", ""] if name == task.options else "" for name in task.fields}
    for role, calls in Counter(call.role for call in planned_calls(protocol, smallest, settings, retries=0)).items():
        if calls > (allowed := settings.budget.for_item(role)[0]):
            raise Refused(
                f"The protocol makes {calls} calls to the {role} for an item, and `budget.calls` is {allowed}."
            )
        options = protocol.options
        if settings.bound[role].provider == "anthropic" and options.temperature is not None:
            raise Refused(f"The protocol sets `temperature`, which the {role}'s provider, anthropic, does not take.")
    if protocol.options.read == "logprob" and settings.bound[JUDGE].provider == "anthropic":
        raise Refused("The protocol reads the judge's logprobs, which its provider, anthropic, does not give.")
    return protocol


def roles_of(protocols: Sequence[Protocol | None], settings: Settings) -> set[str]:
    """Code, which has no protocol, can ask any role."""
    return {role for protocol in protocols for role in (protocol.roles if protocol else settings.bound)}


async def probe_for(protocols: Sequence[Protocol | None], settings: Settings, gateway: Gateway) -> None:
    labels = [JUDGE for protocol in protocols if protocol and protocol.options.read == "logprob"]
    await gateway.probe(settings, sorted(roles_of(protocols, settings)), labels)


def family_caution(roles: Collection[str], settings: Settings) -> str | None:
    families = [settings.bound[role].published().family for role in (JUDGE, DEBATER) if role in roles]
    if len(families) == 2 and len({*families}) == 1:
        return f"The judge and the debater are of one model family ({families[0]}), which may bias it."
    return None
