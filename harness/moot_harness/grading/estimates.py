"""The most that a candidate could spend on models."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from moot_harness.bench.providers import MIN_PORTABLE_CAP
from moot_harness.bench.settings import Settings
from moot_harness.bench.splits import Split
from moot_runner.protocols.interpreter import hears, seats
from moot_runner.protocols.spec import JUDGE, Protocol, Speaker
from moot_schemas.tasks import Task

PROMPT_BYTES = 600  # the interpreter's own words and the chat template, for a call
_HEADING_BYTES = 120  # around a field or a speech
RETOKENISED = 4  # tokens that one token of a speech may become for another model


class _Call(NamedTuple):
    role: str
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Bound:
    """`cost` is None if a model has no prices."""

    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


@dataclass(frozen=True)
class Ceiling:
    """The totals are for all seeds, and are held to the run's limits."""

    candidate: str
    cases: int
    roles: dict[str, Bound]
    calls: int
    tokens: int
    cost: float | None


def estimate(
    name: str, protocol: Protocol | None, task: Task, splits: Sequence[Split], settings: Settings, seeds: int = 1
) -> Ceiling:
    bounds, budget = _most_spent(protocol, task, splits, settings), settings.budget
    tokens = sum(each.input_tokens + each.output_tokens for each in bounds.values())
    costs = [each.cost for each in bounds.values() if each.cost is not None]
    cost = min(sum(costs), budget.run_cost or math.inf) * seeds if len(costs) == len(bounds) else None
    cases, calls = sum(map(len, splits)) * len(task.views), sum(each.calls for each in bounds.values())
    return Ceiling(name, cases * seeds, bounds, calls * seeds, min(tokens, budget.run_tokens or tokens) * seeds, cost)


def _most_spent(protocol: Protocol | None, task: Task, splits: Sequence[Split], settings: Settings) -> dict[str, Bound]:
    """By role, for one run. Code may use all of each item's budget; a protocol can use only what it lays out."""
    totals = {role: [0, 0, 0] for role in (sorted(protocol.roles) if protocol else settings.bound)}
    # The longest prompt decides the price tier.
    max_prompt_tokens = {role: 0 if protocol else settings.budget.for_item(role)[1] for role in totals}
    for split in splits:
        with split.reading() as items:
            for number in range(len(split)):
                planned = []
                if protocol:
                    planned = list(planned_calls(protocol, items[number], settings, protocol.options.retries))
                for role, total in totals.items():
                    own = [call for call in planned if call.role == role]
                    max_prompt_tokens[role] = max([max_prompt_tokens[role], *(call.input_tokens for call in own)])
                    wanted = len(own), sum(c.input_tokens for c in own), sum(c.output_tokens for c in own)
                    for part, limit in enumerate(settings.budget.for_item(role)):
                        total[part] += len(task.views) * (min(limit, wanted[part]) if protocol else limit)

    bounds = {}
    for role, (call_count, input_tokens, output_tokens) in totals.items():
        prices = settings.bound[role].get_prices(max_prompt_tokens[role])
        cost = prices.compute_cost(input_tokens, output_tokens) if prices else None
        bounds[role] = Bound(call_count, input_tokens, output_tokens, cost)
    return bounds


def planned_calls(protocol: Protocol, item: Mapping[str, Any], settings: Settings, retries: int) -> Iterator[_Call]:
    """Yield every call that `protocol` can make on `item`. A byte of a prompt counts as a token."""
    options, spoken = protocol.options, list[tuple[Speaker, int]]()

    def get_cap(speaker: Speaker, protocol_cap: int | None) -> int:
        return speaker.max_tokens or protocol_cap or settings.bound[speaker.role].max_tokens

    def reads(speaker: Speaker) -> int:
        fields = (item[name] for name in (protocol.task.fields if speaker.sees is None else speaker.sees))
        texts = [text for field in fields for text in (field if isinstance(field, list) else [field])]
        speeches = (cap * RETOKENISED + _HEADING_BYTES for earlier, cap in spoken if hears(speaker, earlier))
        return (
            sum(len(text.encode()) + _HEADING_BYTES for text in (speaker.prompt, *texts)) + sum(speeches) + PROMPT_BYTES
        )

    for turn in protocol.turns:
        seated = [(s, get_cap(s, options.speech_tokens)) for s, *_ in seats(turn, len(protocol.task.labels_of(item)))]
        yield from (_Call(speaker.role, reads(speaker), cap) for speaker, cap in seated)
        spoken += seated
    for judge in (protocol.ruling, *protocol.extra_rulings):
        prompt_tokens = reads(judge)
        if options.read == "logprob":
            cap = MIN_PORTABLE_CAP if settings.bound[JUDGE].is_billed else 1  # A server may refuse a cap of 1.
            yield from [_Call(JUDGE, prompt_tokens + len(str(options.stem).encode()), cap)] * (1 + options.both_orders)
        else:
            cap = get_cap(judge, options.judge_tokens)
            for retry_count in range(1 + retries):
                yield _Call(JUDGE, prompt_tokens + retry_count * (cap * RETOKENISED + PROMPT_BYTES), cap)
