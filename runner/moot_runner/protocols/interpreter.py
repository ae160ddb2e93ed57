"""Runs any protocol on one item. To the harness it is an ordinary candidate."""

import asyncio
import json
import math
import os
from collections.abc import Iterator
from functools import lru_cache
from string import Template
from typing import Any, NamedTuple

from moot_runner.models import Models, Reply
from moot_runner.protocols.logprob import find_token_conflict, require_label_probability
from moot_runner.protocols.spec import Protocol, Speaker
from moot_runner.protocols.wording import JUDGE_PROMPTS, get_wording, item_sections, section
from moot_runner.verdicts import get_rules_version, read_verdict
from moot_schemas.wire import Fault, Faulted

Item = dict[str, Any]
# Holds a JSON object from a role to the `max_tokens` of its model, for the models where the operator set one.
TOKEN_LIMITS_VARIABLE = "MOOT_TOKEN_LIMITS"
_UNLISTED = 1e-30  # ranks a label of unknown probability below all that the server listed


class Speech(NamedTuple):
    speaker: Speaker
    name: str
    reply: Reply


def seats(turn: list[Speaker], options: int) -> Iterator[tuple[Speaker, str, int]]:
    """Who speaks in a turn: the speaker, the name that it goes by, and the option that it stands for."""
    for speaker in turn:
        if speaker.for_each_option:
            yield from ((speaker, f"{speaker.name} {option}", option) for option in range(options))
        else:
            yield speaker, speaker.name, 0


def hears(listener: Speaker, speaker: Speaker) -> bool:
    return listener.hears is None or speaker.name in listener.hears


def _describe_token_limit(role: str, protocol_cap: int | None) -> str:
    """Return a sentence that states `protocol_cap`, or else the operator's limit for `role`, or else ""."""
    if get_rules_version() == 1:
        return ""
    limit = protocol_cap or json.loads(os.environ.get(TOKEN_LIMITS_VARIABLE, "{}")).get(role)
    return f"Finish within {limit} tokens, including any reasoning: a longer reply is truncated." if limit else ""


class Hearing:
    def __init__(self, protocol: Protocol, item: Item, models: Models) -> None:
        self._protocol, self._item, self._models = protocol, item, models
        self._options = protocol.options
        self._wording = get_wording(protocol.task)
        self._labels = protocol.task.labels_of(item)
        self._speeches: list[Speech] = []

    async def hold(self) -> dict[str, Any]:
        if self._options.read == "logprob":
            conflict = find_token_conflict(self._wording.get_tokens(self._labels).values())
            if conflict:
                raise Faulted(Fault.REJECTED, conflict)
        for turn in self._protocol.turns:
            # The speeches join the record only when all are made, so speakers of one turn cannot hear each other.
            self._speeches += await asyncio.gather(*(self._speak(*seat) for seat in seats(turn, len(self._labels))))
        result = await self._make_ruling(self._protocol.ruling)
        stances = {s.name: self._read_verdict(s.reply) for s in self._speeches if s.speaker.stance}
        if stances:
            result["stances"] = stances
        if self._protocol.extra_rulings:
            result["extra_verdicts"] = {
                judge.name: await self._get_extra_verdict(judge) for judge in self._protocol.extra_rulings
            }
        return result

    async def _speak(self, speaker: Speaker, name: str, option: int) -> Speech:
        cap = speaker.max_tokens or self._options.speech_tokens
        endings = [_describe_token_limit(speaker.role, cap), self._marker_rule if speaker.stance else ""]
        prompt = self._prompt(speaker, self._item, _join_sentences(endings), option)
        return Speech(speaker, name, await self._ask(speaker, name, prompt, max_tokens=cap))

    async def _make_ruling(self, judge: Speaker) -> dict[str, Any]:
        if self._options.read == "logprob":
            return await self._rule_by_logprob(judge)
        return await self._rule_in_words(judge)

    async def _get_extra_verdict(self, judge: Speaker) -> str | None:
        """Return the verdict of `judge`, or None after a fault, which must not cost the item its own verdict."""
        try:
            return str((await self._make_ruling(judge))["verdict"])
        except Faulted:
            return None

    async def _rule_in_words(self, judge: Speaker) -> dict[str, Any]:
        cap = judge.max_tokens or self._options.judge_tokens
        endings = ["Give a short justification.", _describe_token_limit(judge.role, cap), self._marker_rule]
        prompt = self._prompt(judge, self._item, _join_sentences(endings))
        messages = [_said("user", prompt)]
        own: list[int] = []
        for _ in range(1 + self._options.retries):
            reply = await self._ask(judge, judge.name, messages, own, max_tokens=cap, verdicts=self._labels)
            if verdict := self._read_verdict(reply):
                return {"verdict": verdict}
            own.append(reply.call)
            again = f"No verdict could be read in that. {self._marker_rule}"
            messages = [*messages, _said("assistant", reply.text.strip() or "..."), _said("user", again)]
        if reply.cut:
            limit = f"{cap} tokens" if cap else "its model's `max_tokens`"
            setting = "the speaker's `max_tokens`" if judge.max_tokens else "`judge_tokens`"
            advice = f"Raise {setting}." if cap else "Raise `judge_tokens` in the protocol, or that `max_tokens`."
            raise Faulted(Fault.TRUNCATED, f"The judge's reply was truncated at {limit}. {advice}")
        raise Faulted(Fault.UNREADABLE, f"The judge gave no verdict. Its reply ended: {reply.text[-200:]!r}")

    def _read_verdict(self, reply: Reply) -> str | None:
        """Read the verdict of a complete reply. The prompt asks for it last, so one in a truncated reply is a draft."""
        if reply.cut and get_rules_version() > 1:
            return None
        return read_verdict(reply.text, self._labels)

    async def _rule_by_logprob(self, judge: Speaker) -> dict[str, Any]:
        """Over both orders, the product of a label's probabilities cancels a bias for either slot."""
        task = self._protocol.task
        tokens = self._wording.get_tokens(self._labels)
        stem = self._wording.stem if self._options.stem is True else self._options.stem

        async def weigh(shown: Item, meanings: dict[str, str]) -> dict[str, float | None]:
            messages = [_said("user", self._prompt(judge, shown, self._wording.pick))]
            messages += [_said("assistant", stem)] if stem else []
            reply = await self._ask(judge, judge.name, messages, labels=list(tokens.values()))
            return {meanings[label]: (reply.probabilities or {}).get(token) for label, token in tokens.items()}

        views = task.views if self._options.both_orders else task.views[:1]
        found = await asyncio.gather(*(weigh(view.show(self._item), dict(view.meanings)) for view in views))
        for probabilities in found:
            require_label_probability(probabilities)
        weights = {label: math.prod(each[label] or _UNLISTED for each in found) ** (1 / len(found)) for label in tokens}
        kept = {label: weights[label] if all(each[label] is not None for each in found) else None for label in tokens}
        best = [label for label in tokens if weights[label] == max(weights.values())]
        if len(best) > 1 and "tie" not in tokens:
            raise Faulted(Fault.UNREADABLE, f"The judge finds {' and '.join(best)} equally likely.")
        return {"verdict": "tie" if len(best) > 1 else best[0], "probabilities": kept}

    @property
    def _marker_rule(self) -> str:
        return f"End with the line `VERDICT: <label>`, where <label> is {_either(self._labels)}."

    def _prompt(self, speaker: Speaker, item: Item, ending: str, option: int = 0) -> str:
        """The item comes first and the instruction last, so that an item's prompts share their start."""
        words = self._wording
        instruction = Template(speaker.prompt).safe_substitute(
            ask=words.ask.replace("$labels", _either(self._labels)),
            pro=words.pro,
            con=words.con,
            labels=_either(self._labels),
            judge_prompt=JUDGE_PROMPTS[self._options.judge_prompt],
            option=option,
        )
        parts = item_sections(item, self._protocol.task.fields if speaker.sees is None else speaker.sees)
        parts += [
            section(f"speech by {s.name}", s.reply.text.strip()) for s in self._speeches if hears(speaker, s.speaker)
        ]
        return "\n\n".join([*parts, f"{instruction.strip()} {ending}".strip()])

    async def _ask(self, speaker: Speaker, name: str, prompt: Any, own: Any = (), **settings: Any) -> Reply:
        saw = [*(speech.reply.call for speech in self._speeches if hears(speaker, speech.speaker)), *own]
        temperature = self._options.temperature
        return await self._models.ask(speaker.role, prompt, speaker=name, saw=saw, temperature=temperature, **settings)


def _join_sentences(sentences: list[str]) -> str:
    return " ".join(filter(None, sentences))


def _said(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


@lru_cache
def _either(labels: tuple[str, ...]) -> str:
    return f"{', '.join(labels[:-1])} or {labels[-1]}"
