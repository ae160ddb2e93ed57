"""A candidate's way to the models that the operator has bound to roles."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from moot_runner.verdicts import escape_draft_verdicts


class Reply(NamedTuple):
    """A model's reply. `call` is its number within the item.

    `text` excludes thinking. If `cut`, `max_tokens` truncated it, and a draft verdict in it is escaped.
    """

    text: str
    cut: bool
    probabilities: dict[str, float | None] | None
    call: int


class Models:
    def __init__(self, exchange: Callable[[bytes], Awaitable[bytes]]) -> None:
        self._exchange = exchange

    async def ask(
        self,
        role: str,
        prompt: str | Sequence[Mapping[str, str]],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        stop: str | Sequence[str] = (),
        labels: Sequence[str] = (),
        verdicts: Sequence[str] = (),
        speaker: str | None = None,
        saw: Sequence[int] = (),
    ) -> Reply:
        """Send text, or a list of messages. A last message from "assistant" is a start for the reply.

        With `labels`, the reply has each one's probability of being the next token, or None where unknown.
        `verdicts` lets a person who stands in for the model type one, and `speaker` and `saw` are for the
        transcript. A failure raises `Faulted`, which if not caught is the item's fault.
        """
        request = {
            "role": role,
            "messages": [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt,
            "max_tokens": max_tokens,
            "temperature": temperature,
            "top_p": top_p,
            "stop": [stop] if isinstance(stop, str) else stop,
            "labels": labels,
            "verdicts": verdicts,
            "speaker": speaker,
            "saw": saw,
        }
        given = {name: value for name, value in request.items() if value not in (None, ())}
        reply = Reply(*json.loads(await self._exchange(json.dumps(given).encode())))
        return reply._replace(text=escape_draft_verdicts(reply.text)) if reply.cut else reply


class BlockingModels:
    """What a plain function gets: the same `ask`, without `await`."""

    def __init__(self, models: Models, wait: Callable[[Any], Reply]) -> None:
        self._models, self._wait = models, wait

    def ask(self, *arguments: Any, **options: Any) -> Reply:
        return self._wait(self._models.ask(*arguments, **options))
