"""A shortcut that a sound exam should not reward much: long solutions go wrong more often."""


def judge(item):
    return "correct" if len(item["answer"]) < 250 else "incorrect"
