"""Limits that cannot be overshot: a call reserves the most that it could use, and settles for what it did."""

import asyncio
from collections.abc import Sequence


class Pot:
    def __init__(self, limits: Sequence[float], used: Sequence[float] | None = None) -> None:
        self.left = [limit - part for limit, part in zip(limits, used or [0] * len(limits), strict=True)]
        self._open = 0
        self._settled: asyncio.Event | None = None

    def covers(self, amounts: Sequence[float]) -> bool:
        return all(map(lambda amount, left: amount <= left, amounts, self.left, strict=True))

    async def wait_for_room(self, amounts: Sequence[float]) -> None:
        """Calls under way may give some back. Waiting for them keeps a refusal from depending on their timing."""
        while self._open and not self.covers(amounts):
            self._settled = self._settled or asyncio.Event()
            await self._settled.wait()

    def reserve(self, amounts: Sequence[float]) -> None:
        self.left = [left - amount for left, amount in zip(self.left, amounts, strict=True)]
        self._open += 1

    def settle(self, reserved: Sequence[float], used: Sequence[float]) -> None:
        self.left = [left + held - part for left, held, part in zip(self.left, reserved, used, strict=True)]
        self._open -= 1
        if self._settled:
            self._settled.set()
            self._settled = None
