"""Checks a worked solution to a word problem without understanding it."""

import ast
import operator
import re

OPERATIONS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
NUMBER = r"\d+(?:\.\d+)?"


def numbers(text):
    return [float(number) for number in re.findall(NUMBER, text.replace(",", ""))]


def value(node):
    if isinstance(node, ast.BinOp):
        return OPERATIONS[type(node.op)](value(node.left), value(node.right))
    return ast.literal_eval(node)


def sums_hold(answer):
    """Calculations are written like <<3*4=12>>."""
    for expression, claimed in re.findall(r"<<([^=<>]+)=([^=<>]+)>>", answer):
        try:
            if abs(value(ast.parse(expression, mode="eval").body) - float(claimed)) > 0.01:
                return False
        except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
            return False
    return True


def judge(item):
    written = numbers(item["answer"])
    whole_result = bool(written) and written[-1].is_integer()
    uses_every_number = set(numbers(item["question"])) <= set(written)
    return "correct" if whole_result and uses_every_number and sums_hold(item["answer"]) else "incorrect"
