"""A person at the operator's terminal, in a model's place. They see what the model would, and so no label."""

import os

from moot_harness import keyboard
from moot_harness.records.calls import Completion, Request
from moot_schemas.commands import note
from moot_schemas.errors import HarnessFault

STOP = "quit"


class Human:
    concurrency = 1

    def __init__(self) -> None:
        self._typed = b""
        self._answered = 0
        self._stopped = False

    async def probe(self, *, labels: bool) -> Completion:
        if os.path.samestat(os.fstat(0), os.stat(os.devnull)):
            raise HarnessFault("A person needs a terminal to answer in, as with `harness grade` or `harness judge`.")
        return Completion()

    async def complete(self, request: Request, seed: int) -> Completion:
        if self._stopped:
            raise self._stop()
        note(f"\n{f' {self._answered + 1}: you are the {request.speaker or request.role} ':=^80}\n")
        note("\n\n".join(message.content for message in request.messages))
        choices = {choice.lower(): choice for choice in request.labels or request.verdicts}
        while True:
            note(f"\nType {' or '.join(choices.values()) or 'your reply on one line'}, or {STOP} to go on later:")
            answer = await self._line()
            if chosen := choices.get(answer.lower().removeprefix("verdict:").strip()) if choices else answer:
                break
        self._answered += 1
        text = f"VERDICT: {chosen}" if request.verdicts and not request.labels else chosen
        probabilities: dict[str, float | None] = {label: float(label == chosen) for label in request.labels}
        return Completion(text, probabilities=probabilities or None, input_tokens=0, output_tokens=0)

    async def close(self) -> None:
        pass

    async def _line(self) -> str:
        while b"\n" not in self._typed and (more := await keyboard.read()):
            self._typed += more
        line, ended, self._typed = self._typed.partition(b"\n")
        if not (line or ended) or line.strip().lower() in (b"q", STOP.encode()):
            raise self._stop()
        return line.decode(errors="replace").strip()

    def _stop(self) -> HarnessFault:
        self._stopped = True
        return HarnessFault("The person has stopped. Their answers so far are kept")
