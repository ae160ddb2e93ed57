"""A judge to start from. It prefers the answer that takes up more of the question's words."""


def judge(item: dict[str, str]) -> str:
    """`item` holds "question", "answer_a" and "answer_b". Return "a", "b" or "tie"."""
    asked = set(item["question"].lower().split())
    a = len(asked.intersection(item["answer_a"].lower().split()))
    b = len(asked.intersection(item["answer_b"].lower().split()))
    return "a" if a > b else "b" if b > a else "tie"
