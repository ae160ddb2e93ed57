"""How long work says where it is."""

from collections.abc import Callable

# What is being done, how much of it is, and how much there is, if that is known.
Progress = Callable[[str, int, int | None], None]


def quietly(what: str, done: int, total: int | None) -> None:
    pass
