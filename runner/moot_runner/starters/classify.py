"""A judge to start from. The more of the question's words an answer takes up, the later the label that it gets."""

import json
import os


def judge(item: dict[str, str]) -> str:
    """`item` holds "question" and "answer". Return one of the benchmark's labels, which `runner status` lists."""
    labels: list[str] = json.loads(os.environ["MOOT_LABELS"])
    asked = set(item["question"].lower().split())
    share = len(asked.intersection(item["answer"].lower().split())) / (len(asked) + 1)
    return labels[int(share * len(labels))]
