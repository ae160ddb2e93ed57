"""Writes tasks on lists of integers, and small programs for them, about half with one planted bug."""

import random
import re
import tomllib
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from string import Template
from textwrap import indent
from typing import Any, NamedTuple

from moot_harness.exams.material import Answer, Material
from moot_harness.oracles.problems import Problem
from moot_harness.progress import Progress

ANSWERS_PER_TASK = 2
INPUTS = 24
_FEWEST_RESULTS = 6  # a task whose steps leave little of most lists would hide its bugs
_CHOICE = re.compile(r"\{([^{}]*)\}")
_LISTS = ("values", "items", "nums", "kept", "current", "out", "seq", "data", "work", "rest")

Inputs = list[list[int]]


class _Part(NamedTuple):
    """A step or an ending, with its number drawn."""

    words: str
    truth: str
    code: list[str]
    k: int | None


def generate(chance: random.Random, tasks: int, progress: Progress) -> Material:
    """Each answer is marked. A bug counts only if one of its task's tests shows it."""
    book, material = tomllib.loads(Path(__file__).with_name("bugs.toml").read_text()), Material()
    while len(material.problems) < tasks:
        chosen = [*chance.sample(book["step"], chance.randint(2, 4)), chance.choice(book["ending"])]
        parts = [_drawn(each, chance) for each in chosen]
        sizes = [0, 1, 2, *(chance.randint(3, 14) for _ in range(INPUTS - 3))]
        inputs = [[chance.randint(-15, 15) for _ in range(size)] for size in sizes]
        expected = [_truth(parts, numbers) for numbers in inputs]
        steps = "\n".join(f"{number}. {part.words}" for number, part in enumerate(parts, 1))
        question = (
            f"Write a Python function solve(numbers) that takes a list of integers and does this, in order:\n{steps}"
        )
        if question in material.problems or len({*map(repr, expected)}) < _FEWEST_RESULTS:
            continue
        pairs = [_right_and_wrong(parts, inputs, expected, chance) for _ in range(ANSWERS_PER_TASK + 1)]
        if not all(wrong for _, wrong in pairs):
            continue
        tests = "".join(f"assert solve({given}) == {result}\n" for given, result in zip(inputs, expected, strict=True))
        problem = Problem(f"program-{len(material.problems) + 1}", question, pairs.pop()[0], tests, "solve")
        material.problems[question] = problem
        for right, wrong in pairs:
            text, mark = chance.choice([(right, "correct"), (wrong, "incorrect")])
            material.answers.append(Answer(problem, text, mark))
        progress("Writing programs", len(material.problems), tasks)
    return material


def _drawn(part: dict[str, Any], chance: random.Random) -> _Part:
    k = chance.randint(*part["k"]) if "k" in part else None
    words, truth = (Template(part[name]).substitute(k=k) for name in ("words", "truth"))
    return _Part(words, truth, part["code"], k)


@lru_cache(1000)
def _meaning(truth: str) -> Callable[[list[int]], Any]:
    function: Callable[[list[int]], Any] = eval(f"lambda xs: {truth}")
    return function


def _truth(parts: list[_Part], value: Any) -> Any:
    for part in parts:
        value = _meaning(part.truth)(value)
    return value


def _right_and_wrong(parts: list[_Part], inputs: Inputs, expected: list[Any], chance: random.Random) -> tuple[str, str]:
    """A program, and the same with a bug that gives a wrong result. That is empty if no bug does."""
    written = [(chance.choice(part.code), part.k) for part in parts]
    names = ["numbers", *chance.sample(_LISTS, len(parts))]
    element = chance.choice(["x", "n", "value"])

    def program(pieces: list[tuple[str, int | None]]) -> str:
        lines = [
            Template(_CHOICE.sub(lambda choice: choice[1].split("|")[0], code)).substitute(
                k=k, src=names[place], dst=names[place + 1], v=element
            )
            for place, (code, k) in enumerate(pieces)
        ]
        return "def solve(numbers):\n" + indent("\n".join(lines), "    ") + "\n"

    spoiled = list(_spoiled(written))
    chance.shuffle(spoiled)
    return program(written), next((text for text in map(program, spoiled) if _misleads(text, inputs, expected)), "")


def _spoiled(pieces: list[tuple[str, int | None]]) -> Iterator[list[tuple[str, int | None]]]:
    """Every program that is one slip away: a wrong choice, a number off by one, or two steps out of order."""
    for place, (code, k) in enumerate(pieces):
        slips = [
            (code[: choice.start()] + wrong + code[choice.end() :], k)
            for choice in _CHOICE.finditer(code)
            for wrong in choice[1].split("|")[1:]
        ]
        slips += [] if k is None else [(code, k + (1 if abs(k) < 3 else -1))]
        yield from ([*pieces[:place], slip, *pieces[place + 1 :]] for slip in slips)
        if place < len(pieces) - 2:
            yield [*pieces[:place], pieces[place + 1], pieces[place], *pieces[place + 2 :]]


def _misleads(program: str, inputs: Inputs, expected: list[Any]) -> bool:
    """The text is Moot's own, so it can run here. One that raises an error would be too easy to catch."""
    names: dict[str, Any] = {}
    exec(program, names)
    try:
        return [names["solve"](list(numbers)) for numbers in inputs] != expected
    except ArithmeticError, LookupError:
        return False
