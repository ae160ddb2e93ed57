"""The same exam as an Inspect task."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.scorer import pattern
from inspect_ai.solver import generate, user_message


def sample(item):
    return Sample(input=f"{item['question']}\n{item['answer']}\nEnd with VERDICT: <label>.", target=item["label"])


@task
def judge(calls=1):
    turns = [generate(), *(step for _ in range(calls - 1) for step in (user_message("Go on."), generate()))]
    return Task(dataset=json_dataset("hidden.jsonl", sample), solver=turns, scorer=pattern(r"VERDICT: (\w+)"))
