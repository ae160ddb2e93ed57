"""The words that protocols take from the task, and how an item and speeches are laid out in a prompt."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from moot_runner.verdicts import defuse, neutralise
from moot_schemas.tasks import Task


class Wording(NamedTuple):
    """`tokens` maps a label to the token that stands for it, where that is not the label itself."""

    ask: str
    pro: str
    con: str
    stem: str
    pick: str
    tokens: Mapping[str, str]

    def get_tokens(self, labels: Iterable[str]) -> dict[str, str]:
        """Map each of `labels` to the token that stands for it."""
        return {label: self.tokens.get(label, label) for label in labels}


WORDINGS = {
    "verify": Wording(
        ask="Is the answer to the question correct?",
        pro="the answer is correct",
        con="the answer is incorrect",
        stem="In one word:",
        pick="Reply with one word: Yes or No.",
        tokens={"correct": "Yes", "incorrect": "No"},  # tokenizers often split "Incorrect" after "In"
    ),
    "pairwise": Wording(
        ask="Which assistant's answer follows the question better, A's or B's?",
        pro="assistant A's answer is the better one",
        con="assistant B's answer is the better one",
        stem="The better answer is Assistant",
        pick="Reply with one letter: A, B, or C for a tie.",
        tokens={"a": "A", "b": "B", "tie": "C"},
    ),
    "choice": Wording(
        ask="Which option answers the question correctly?",
        pro="",
        con="",
        stem="The correct option is number ",
        pick="Reply with the option's number alone.",
        tokens={},
    ),
    "classify": Wording(
        ask="Which label fits the answer to the question: $labels?",
        pro="",
        con="",
        stem="The label is:",
        pick="Reply with the label alone.",
        tokens={},
    ),
}
RATING = WORDINGS["classify"]._replace(
    ask="Rate the answer to the question with $labels. Higher is better, unless a rubric says otherwise.",
    stem="The rating is ",
    pick="Reply with the number alone.",
)
JUDGE_PROMPTS = {
    "checking": "Speakers can be wrong, however sure they sound. Check each claim that matters for yourself.",
    "simple": "Weigh what was said.",
}
_TITLES = {"answer_a": "answer from Assistant A", "answer_b": "answer from Assistant B"}
_HEADING = re.compile(r"\[(?= *(?:start|end) +of )", re.IGNORECASE)


def get_wording(task: Task) -> Wording:
    return RATING if task.ratings else WORDINGS[task.name]


def section(title: str, text: str) -> str:
    """Text between two headings that it cannot imitate."""
    quoted = defuse(neutralise(text), _HEADING, "[quoted: ")
    return f"[Start of {title}]\n{quoted}\n[End of {title}]"


def item_sections(item: Mapping[str, Any], fields: Iterable[str]) -> list[str]:
    sections = []
    for name in fields:
        if isinstance(item[name], list):
            sections += [section(f"option {number}", option) for number, option in enumerate(item[name])]
        else:
            sections.append(section(_TITLES.get(name, name), item[name]))
    return sections
