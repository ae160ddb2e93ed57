"""An item's transcript, for a person to read."""

from collections.abc import Mapping
from textwrap import indent
from typing import Any

from moot_schemas.api import Call, Hearing, Transcript
from moot_schemas.text import counted, one_line


def show(transcript: Transcript, *, prompts: bool = False) -> str:
    """Everything that a model or an item said is indented, so that none of it can pass for a heading."""
    label = f", labelled {one_line(transcript['label'], 80)}" if transcript["label"] else ""
    parts = [f"Item {one_line(transcript['id'], 40)} of {transcript['sitting']}{label}"]
    for place, case in enumerate(transcript["cases"]):
        if place:
            parts.append("With the answers swapped (the verdict names them as at first):")
        parts += _case(case, prompts)
    return "\n\n".join(parts)


def item_parts(item: Mapping[str, Any]) -> list[str]:
    parts = []
    for name, value in item.items():
        text = "\n".join(f"{n}. {option}" for n, option in enumerate(value)) if isinstance(value, list) else str(value)
        parts.append(_quoted(name, text))
    return parts


def _case(case: Hearing, prompts: bool) -> list[str]:
    parts = item_parts(case["item"])
    for call in case["calls"]:
        parts.append(_quoted(_heading(call), _body(call, prompts)))
    stances = case["notes"].get("stances")
    ending = [
        one_line(f"Stance of the {name}: {stance or 'unreadable'}")
        for name, stance in (stances.items() if isinstance(stances, dict) else [])
    ]
    if case["fault"]:
        ending.append(_quoted(f"Fault: {case['fault']}", case["detail"]))
    else:
        ending.append(one_line(f"Verdict: {case['verdict'] or 'none yet'}"))
    return [*parts, "\n".join(ending)]


def _heading(call: Call) -> str:
    facts = [call["model"] or call["role"]]
    if call["output_tokens"] is not None:
        facts.append(
            counted(call["output_tokens"], "token") + (", cut" if call["cut"] and not call["probabilities"] else "")
        )
    if call["saw"]:
        facts.append("saw " + " ".join(f"[{number}]" for number in call["saw"]))
    return one_line(f"[{call['number']}] {call['speaker']}: {'; '.join(facts)}")


def _body(call: Call, prompts: bool) -> str:
    text = f"{call['fault']}: {call['text']}" if call["fault"] else call["text"].strip()
    if call["probabilities"]:
        text = "  ".join(
            f"{label}: {'unknown' if p is None else f'{p:.3g}'}" for label, p in call["probabilities"].items()
        )
    if not prompts:
        return text
    before = [_quoted(message["role"], message["content"]) for message in call["messages"]]
    thinking = [_quoted("thinking", call["thinking"])] if call["thinking"] else []
    return "\n".join([*before, *thinking, _quoted("reply", text)])


def _quoted(heading: str, text: str) -> str:
    return f"{heading}\n{indent(text, '    ')}".rstrip()
