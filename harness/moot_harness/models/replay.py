"""Answers a case's calls from the record of its first sitting. It has no way to a model."""

import asyncio
import math
from contextlib import suppress
from typing import Any

from moot_harness.models.gateway import Account, Tab, usable
from moot_harness.records.calls import Completion, Request
from moot_schemas.wire import Fault, Faulted

PATIENCE = 2


class Replay(Account):
    replayed = unrecorded = 0

    def tab(self, sitting: str, scope: str, case: int, item: bytes) -> Tab:
        return _RecordedTab(self, sitting, case)


class _RecordedTab(Tab):
    def __init__(self, account: Replay, sitting: str, case: int) -> None:
        super().__init__(account, sitting, "", case, b"")
        calls = account.gateway.record.answered(sitting, case)
        self._replay, self._given = account, [asyncio.Event() for _ in calls]
        self._left = dict(sorted(enumerate(calls), key=lambda each: each[1][0].number))

    async def _complete(self, request: Request) -> Completion:
        # The default cap may have changed since the call was recorded, so only the request's own cap must match.
        max_cap = request.max_tokens or math.inf
        wanted = self._settle(request)
        for place, (recorded, completion) in self._left.items():
            if _content(recorded) == _content(request) and (recorded.max_tokens or 0) <= max_cap:
                del self._left[place]
                if place:  # calls made at once are answered in their first order, which may decide what is asked next
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._given[place - 1].wait(), PATIENCE)
                self._given[place].set()
                self._replay.replayed += 1
                return usable(completion, recorded, wanted)
        # A call of the first sitting is missing from the record only if a budget stopped it.
        self._replay.unrecorded += 1
        raise Faulted(Fault.OVER_BUDGET, "The record has no such call.")


def _content(request: Request) -> tuple[Any, ...]:
    sampling = (request.temperature, request.top_p, request.stop, request.labels)
    return request.role, request.messages, request.native, sampling
