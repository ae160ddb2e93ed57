"""Has a model read a sample of the judge's replies, and say how the judge went about it."""

from collections.abc import Mapping
from typing import Any

from moot_harness.bench.settings import Settings
from moot_harness.models.asking import REVIEWER, ask_each
from moot_harness.studies.lab import Lab
from moot_harness.studies.protocols import DEBATE
from moot_runner.protocols.spec import DEBATER, JUDGE
from moot_runner.protocols.wording import item_sections, section
from moot_runner.verdicts import read_verdict
from moot_schemas.api import Transcript
from moot_schemas.errors import Refused
from moot_schemas.text import counted
from moot_schemas.wire import Faulted

MIN_SAMPLE_SIZE = 25
FIRST_TRIED = 20
QUESTIONS = {
    "derives": "Does the judge work anything out for itself, such as tracing code or redoing a step, "
    "beyond repeating the speakers?",
    "cites": "Does the judge refer to what a speaker said?",
    "explains": "The answer is in fact wrong. Does the judge build an explanation of why it is right?",
}


async def review(
    lab: Lab, settings: Settings, rows: list[dict[str, Any]], transcripts: Mapping[tuple[str, str], Transcript]
) -> list[str]:
    """Adds the findings to the rows. The sample is drawn from each of debate's TP, FP, TN and FN, for all formats."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for row in (row for row in rows if row["candidate"] == DEBATE and row["verdict"]):
        kinds.setdefault((row["label"], row["verdict"]), []).append(row["id"])
    # The items are in a fixed random order. A larger study therefore extends the sample, and reuses its reviews.
    sample_size = max(MIN_SAMPLE_SIZE, sum(map(len, kinds.values())) // 4)
    chosen = {item_id for item_ids in kinds.values() for item_id in item_ids[:sample_size]}

    asked = []
    for row in (row for row in rows if row["id"] in chosen and row["verdict"]):
        [case] = transcripts[row["candidate"], row["id"]]["cases"]
        *speeches, ruling = [call for call in case["calls"] if call["role"] != JUDGE] + [
            call for call in case["calls"] if call["role"] == JUDGE
        ][-1:]
        if ruling["probabilities"]:
            return ["The judge's verdicts were read from probabilities, so it wrote no replies to review."]
        parts = item_sections(case["item"], case["item"]) + [
            section(f"speech by {x['speaker']}", x["text"]) for x in speeches
        ]
        shown = "\n\n".join([*parts, section("the judge's reply", ruling["text"])])
        wrongly_endorsed = (row["label"], row["verdict"]) == ("incorrect", "correct")
        asked += [
            (row, name, f"{shown}\n\n{question} End with the line `VERDICT: yes` or `VERDICT: no`.")
            for name, question in QUESTIONS.items()
            if name != "explains" or wrongly_endorsed
        ]
    role = REVIEWER if REVIEWER in settings.offering(REVIEWER).bound else DEBATER
    for some in (asked[:FIRST_TRIED], asked):
        replies = await ask_each(lab.gateway, settings, role, [prompt for *_, prompt in some], lab.progress)
        for (row, name, _), reply in zip(some, replies, strict=True):
            said = None if isinstance(reply, Faulted) else read_verdict(reply.text, ("yes", "no"))
            row[name] = said and said == "yes"
        if len(some) == FIRST_TRIED and all(row[name] is None for row, name, _ in some):
            raise Refused(
                f"The {role} gave no yes or no to the first {FIRST_TRIED} questions on the judge's replies. "
                "Bind a model that can, with --role reviewer=NAME. The debates are on record."
            )
    unreadable = sum(row[name] is None for row, name, _ in asked)
    notes = [f"The judge's behaviour is model-labelled, by {settings.offering(role).bound[role].name}."]
    return notes + [f"The reviewer gave no readable answer to {counted(unreadable, 'question')}."] * bool(unreadable)
