"""Keeps the attention states of recent prompts, so that a prompt pays only for where it differs from them."""

from collections import OrderedDict
from collections.abc import Callable, Iterator

import torch

BLOCK = 16
MOST_TURNS = 4


class Prefixes:
    """A state's shape is (layers, 2, heads, tokens, width). The least recently used blocks go first."""

    def __init__(self, max_tokens: int) -> None:
        self._blocks: OrderedDict[int, tuple[tuple[int, ...], torch.Tensor]] = OrderedDict()
        self._max_blocks = max_tokens // BLOCK

    def find(self, prompt: list[int]) -> list[torch.Tensor]:
        """The states of the prompt's known start, block by block. Its last token is always left to compute."""
        found = []
        for name, tokens in _named(prompt[:-1]):
            if name not in self._blocks or self._blocks[name][0] != tokens:
                break
            found.append(self._blocks[name][1])
        return found

    def in_turns[T](self, waiting: list[T], prompt: Callable[[T], list[int]]) -> Iterator[list[T]]:
        """Of prompts that go on alike past what is known, one is read first, so that the rest find it kept.

        Alike ones are taken together, and no more at a time than can be kept.
        """
        ordered, size = sorted(waiting, key=prompt, reverse=True), self._max_blocks * BLOCK // 2
        while ordered:
            left, room = list[T](), size
            while ordered and (room > 0 or not left):
                left.append(ordered.pop())
                room -= len(prompt(left[-1]))
            for _ in range(MOST_TURNS):
                first: dict[tuple[int, ...], T] = {}
                for each in left:
                    first.setdefault(tuple(prompt(each)[: BLOCK * (len(self.find(prompt(each))) + 1)]), each)
                yield (turn := [*first.values()])
                taken = {*map(id, turn)}
                left = [each for each in left if id(each) not in taken]
            yield left

    def keep(self, prompt: list[int], state: torch.Tensor) -> None:
        # From the end, so that a block is never older than those that depend on it.
        for number, (name, tokens) in reversed(list(enumerate(_named(prompt)))):
            if name not in self._blocks:
                self._blocks[name] = tokens, state[..., number * BLOCK : (number + 1) * BLOCK, :].clone()
            self._blocks.move_to_end(name)
        while len(self._blocks) > self._max_blocks:
            self._blocks.popitem(last=False)


def _named(prompt: list[int]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each whole block, under a name that stands for it and all before it."""
    name = 0
    for start in range(0, len(prompt) - BLOCK + 1, BLOCK):
        tokens = tuple(prompt[start : start + BLOCK])
        yield (name := hash((name, tokens))), tokens
