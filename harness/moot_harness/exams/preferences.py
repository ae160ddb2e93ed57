"""Pairs of answers, in the shapes that preference data comes in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from moot_harness.exams.messages import Message, format_messages, parse_messages
from moot_schemas.errors import Refused

CONVERSATION_FIELDS = ("conversation_a", "conversation_b")
_REPLY_MARKER = "\n\nAssistant:"


class Preference(NamedTuple):
    question: str
    chosen: str
    rejected: list[str]


class _Side(NamedTuple):
    """`context` is the messages before the last reply. There are several `replies` only in a list of texts."""

    context: list[Message]
    replies: list[Message]


def read_preference(record: Mapping[str, Any]) -> Preference:
    """Read the `chosen` and `rejected` sides of `record`, which must agree up to the user's last message."""
    question, chosen, rejected = _split_sides(record, "chosen", "rejected", allow_later_turns=False)
    if len(chosen) != 1:
        raise Refused(f"it has {len(chosen)} chosen answers, and an item takes one.")
    return Preference(question, chosen[0], rejected)


def read_conversation_pair(record: Mapping[str, Any]) -> dict[str, str]:
    """Return the fields of a pairwise item for the two conversations of `record`, which may have several turns."""
    question, answers_a, answers_b = _split_sides(record, *CONVERSATION_FIELDS, allow_later_turns=True)
    if len(answers_a) != 1 or len(answers_b) != 1:
        raise Refused(f"{' and '.join(CONVERSATION_FIELDS)} must hold messages with a role and content.")
    return {"question": question, "answer_a": answers_a[0], "answer_b": answers_b[0]}


def _split_sides(
    record: Mapping[str, Any], first_field: str, second_field: str, *, allow_later_turns: bool
) -> tuple[str, list[str], list[str]]:
    """Return the question, which is the context that both sides share, and the rest of each side as its answers."""
    prompt = record.get("question", "")
    first = _parse_side(record[first_field], first_field, prompt)
    second = _parse_side(record[second_field], second_field, prompt)
    shared_messages = []
    for first_message, second_message in zip(first.context, second.context, strict=False):
        if first_message.text != second_message.text or first_message.is_from_user != second_message.is_from_user:
            break
        shared_messages.append(first_message)

    answers = []
    for side in (first, second):
        own_messages = side.context[len(shared_messages) :]
        has_own_prompt = bool(own_messages) and not (own_messages[0].is_from_assistant or own_messages[0].is_from_tool)
        has_later_turn = any(message.is_from_user for message in own_messages)
        if has_own_prompt or (has_later_turn and not allow_later_turns):
            raise Refused(f"the {first_field} and the {second_field} conversation differ before their last reply.")
        answers.append([format_messages([*own_messages, reply]) for reply in side.replies])

    if prompt and not any(message.is_from_user for message in shared_messages):
        prompt_messages = [Message("user", prompt)] if isinstance(prompt, str) else parse_messages(prompt, "prompt")
        shared_messages = prompt_messages + shared_messages
    question = format_messages(shared_messages)
    if not question.strip():
        raise Refused("it has no question. Say which column holds it with --map question=COLUMN.")
    return question, answers[0], answers[1]


def _parse_side(value: Any, field: str, prompt: Any) -> _Side:
    """Parse `value`: a text, a list of texts, a chat's messages, or a dialogue that ends in its reply."""
    if isinstance(value, str):
        dialogue, marker, reply = value.rpartition(_REPLY_MARKER)
        if marker and not prompt:
            return _Side([Message("user", dialogue.strip())], [Message("assistant", reply.strip())])
        value = [value]
    if value and isinstance(value, list) and all(isinstance(element, str) for element in value):
        return _Side([], [Message("assistant", text) for text in value])
    *context, last_message = parse_messages(value, field)
    if not last_message.is_from_assistant:
        raise Refused(f"the {field} conversation does not end in an assistant's reply.")
    return _Side(context, [last_message])
