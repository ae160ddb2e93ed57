"""What a provider is, and what all of them share."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from moot_harness.records.calls import Completion, Request
from moot_runner.verdicts import split_thinking

MIN_PIECE = 3
# Takes a reply as it comes: its type of content, and the next bytes.
Sink = Callable[[str, bytes], Awaitable[None]]


class Provider(Protocol):
    concurrency: int

    async def probe(self, *, labels: bool) -> Completion:
        """Find a wrong key, model or setting. With `labels`, the model must give their probabilities."""

    async def complete(self, request: Request, seed: int) -> Completion:
        """A failure that is the candidate's comes back as a completion with a fault. Any other is raised."""

    async def close(self) -> None: ...


class Transient(Exception):
    """Worth trying again. `wait` is the time that the server asked for, and `throttled` marks a rate limit.

    It may have been `billed` if the server took the request, and no whole answer came. `discarded` is a reply that
    came with its usage but is no answer, such as an empty or aborted one.
    """

    def __init__(
        self,
        reason: str,
        wait: float | None = None,
        *,
        throttled: bool = False,
        billed: bool = False,
        is_retryable: bool = True,
        discarded: Completion | None = None,
    ) -> None:
        super().__init__(reason)
        self.wait, self.throttled, self.billed = wait, throttled, billed
        self.is_retryable = is_retryable
        self.discarded = discarded


class Doubtful(Exception):
    """A rejection that is the candidate's fault if a plain call still works, and the provider's if not."""

    def __init__(self, completion: Completion) -> None:
        super().__init__(completion.text)
        self.completion = completion


def separate_thinking(completion: Completion) -> None:
    """Move the thinking that is inline in the text of `completion` to its `thinking`."""
    thinking, completion.text = split_thinking(completion.text)
    completion.thinking += thinking


def label_of(token: str, labels: Sequence[str]) -> str | None:
    """The one label that a token is, or starts. Case counts only in single letters, since "a" is also a word."""
    piece = token.strip()
    if piece in labels:
        return piece
    piece = piece.lower()
    long = [label for label in labels if len(label) > 1]
    whole = [label for label in long if label.lower() == piece]
    found = whole or [label for label in long if len(piece) >= MIN_PIECE and label.lower().startswith(piece)]
    return found[0] if len(found) == 1 else None
