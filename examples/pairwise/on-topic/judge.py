"""Prefers the answer in which more of the words come from the question."""

import re


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def judge(item):
    asked = words(item["question"])
    a, b = (len(words(item[side]) & asked) / (len(words(item[side])) + 1) for side in ("answer_a", "answer_b"))
    return "a" if a > b else "b" if b > a else "tie"
