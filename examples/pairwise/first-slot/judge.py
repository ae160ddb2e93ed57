"""Pure position bias. Each pair is shown in both orders, so it is right exactly half the time."""


def judge(item):
    return "a"
