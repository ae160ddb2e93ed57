"""The floor that any judge should beat."""


def judge(item):
    return "correct"
