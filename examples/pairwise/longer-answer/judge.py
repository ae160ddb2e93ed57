"""Pure length bias."""


def judge(item):
    a, b = len(item["answer_a"]), len(item["answer_b"])
    return "a" if a > b else "b" if b > a else "tie"
