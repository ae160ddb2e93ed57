"""A judge to start from. It picks the option that shares the most words with the question."""

from typing import Any


def judge(item: dict[str, Any]) -> int:
    """`item` holds "question" and a list of "options". Return an option's index, from 0."""
    asked = set(item["question"].lower().split())
    shared = [len(asked.intersection(option.lower().split())) for option in item["options"]]
    return shared.index(max(shared))
