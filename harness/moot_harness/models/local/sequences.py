"""One call as a model sees it: tokens in, and tokens chosen one at a time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch

from moot_harness.records.calls import Request


@dataclass(eq=False)
class Generation:
    places: list[int]
    request: Request
    seed: int
    prompt: list[int]
    cap: int
    ends: Collection[int]
    decode: Callable[[list[int]], str]
    unwanted: Callable[[int], bool]
    written: list[int] = field(default_factory=list)
    first_logits: torch.Tensor | None = None
    stopped: bool = False

    def abandoned(self) -> bool:
        return all(map(self.unwanted, self.places))

    @property
    def done(self) -> bool:
        return self.stopped or len(self.written) >= self.cap or self.abandoned()

    @property
    def text(self) -> str:
        text = self.decode(self.written)
        return text[: min((text.index(stop) for stop in self.request.stop if stop and stop in text), default=None)]

    def choose(self, logits: torch.Tensor, likeliest: int) -> int:
        """Greedy unless a temperature is set. Each call has its own generator, so its batch cannot affect its luck."""
        token = likeliest
        if not self.written and self.request.labels:
            self.first_logits = logits.clone()
        if self.request.temperature:
            chances = ((logits - logits.max()).float() / max(self.request.temperature, 1e-4)).softmax(-1).cpu()
            if self.request.top_p:
                ranked, order = chances.sort(descending=True)
                chances[order[ranked.cumsum(-1) - ranked >= self.request.top_p]] = 0
            token = int(torch.multinomial(chances, 1, generator=self._generator))
        self.written.append(token)
        self.stopped = token in self.ends or (bool(self.request.stop) and self.text != self.decode(self.written))
        return token

    @cached_property
    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


def choose_all(batch: Sequence[Generation], logits: torch.Tensor) -> list[int]:
    """The next token of each. One that is done gets a token that nobody reads."""
    likeliest = logits.argmax(-1).tolist()
    return [
        best if each.done else each.choose(logits[row], best)
        for row, (each, best) in enumerate(zip(batch, likeliest, strict=True))
    ]


def batches(
    waiting: Sequence[Generation], length: Callable[[Generation], int], most: int, tokens: int
) -> Iterator[list[Generation]]:
    """Neighbours in length, so that little is padding: up to `most` of them, and `tokens` once padded."""
    batch: list[Generation] = []
    for size, each in sorted(((length(each), each) for each in waiting), key=lambda pair: pair[0]):
        if batch and (len(batch) == most or (len(batch) + 1) * size > tokens):
            yield batch
            batch = []
        if not each.abandoned():
            batch.append(each)
    if batch:
        yield batch


def left_padded(rows: Sequence[Sequence[int]], device: torch.device) -> torch.Tensor:
    width = max(map(len, rows))
    return torch.tensor([[0] * (width - len(row)) + list(row) for row in rows], dtype=torch.long, device=device)
