"""How a service tells its caller what it is doing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OpenRun:
    """`attempt` is like "attempt 2 of 5"."""

    row: str
    run: str
    deadline: float
    attempt: str


class Observer:
    """This one listens to nothing. Override what you want to hear."""

    def note(self, line: str) -> None:
        pass

    def progress(self, what: str, done: int, total: int | None) -> None:
        pass

    def output(self, text: str) -> None:
        """What an entrant's command prints."""

    def opened(self, run: OpenRun) -> None:
        """A run takes requests from now on."""
