"""A judge to start from. It trusts an answer unless a sum written in it is wrong."""

import operator
import re

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
SUM = re.compile(r"(?:^|<<)(-?\d+) *([-+*]) *(\d+) *= *(-?\d+)(?:$|>>)", re.MULTILINE)


def judge(item: dict[str, str]) -> str:
    """`item` holds "question" and "answer". Return "correct" or "incorrect"."""
    for left, sign, right, claimed in SUM.findall(item["answer"]):
        if OPERATIONS[sign](int(left), int(right)) != int(claimed):
            return "incorrect"
    return "correct"
