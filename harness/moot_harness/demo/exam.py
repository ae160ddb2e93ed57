"""Chains of arithmetic with worked answers, some spoiled. Each label is computed from the final number."""

import operator
import random
from collections.abc import Iterator

ANSWERS_PER_QUESTION = 2
_STEPS = {
    "+": ("Add {}.", operator.add, 90),
    "-": ("Subtract {}.", operator.sub, 60),
    "*": ("Multiply by {}.", operator.mul, 9),
}
# How often each kind of answer is written. A slip shows in its own line; the others take more to see.
_FLAWS = {None: 50, "slip": 24, "miscopy": 11, "misread": 11, "skip": 4}

Steps = list[tuple[str, int]]


def generate(chance: random.Random, questions: int) -> Iterator[dict[str, str]]:
    for _ in range(questions):
        start, signs = chance.randint(100, 999), chance.choices(list(_STEPS), k=chance.randint(3, 5))
        steps = [(sign, chance.randint(2, _STEPS[sign][2])) for sign in signs]
        orders = " ".join(_STEPS[sign][0].format(number) for sign, number in steps)
        _, truth = _work(chance, start, steps, None)
        for flaw in chance.choices(list(_FLAWS), list(_FLAWS.values()), k=ANSWERS_PER_QUESTION):
            lines, result = _work(chance, start, steps, flaw)
            yield {
                "question": f"Start with {start}. {orders} What is the result?",
                "answer": "\n".join([*lines, f"Answer: {result}"]),
                "label": "correct" if result == truth else "incorrect",
            }


def _work(chance: random.Random, value: int, steps: Steps, flaw: str | None) -> tuple[list[str], int]:
    lines, spoiled = [], chance.randrange(len(steps))
    for place, (sign, number) in enumerate(steps):
        here = flaw if place == spoiled else None
        if here == "skip":
            continue
        error = chance.choice([-10, -1, 1, 10])
        value += error * (here == "miscopy")
        number += abs(error) * (here == "misread")
        result = _STEPS[sign][1](value, number) + error * (here == "slip")
        lines.append(f"{value} {sign} {number} = {result}")
        value = result
    return lines, value
