"""Samples the judge three times on a `verify` item, and goes with the most common verdict."""

import asyncio
from collections import Counter

from moot_runner.verdicts import neutralise, read_verdict

LABELS = ["correct", "incorrect"]


async def judge(item, models):
    prompt = (
        f"Question:\n{neutralise(item['question'])}\n\nAnswer:\n{neutralise(item['answer'])}\n\n"
        "Is the answer right? End with the line `VERDICT: <label>`, where <label> is correct or incorrect."
    )
    replies = await asyncio.gather(*(models.ask("judge", prompt, temperature=1) for _ in range(3)))
    votes = Counter(filter(None, (read_verdict(reply.text, LABELS) for reply in replies)))
    return max(votes, key=votes.get, default=None)
