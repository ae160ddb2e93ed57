"""The audit, laid out for its report and as JSON."""

from moot_harness.studies.audit import NEAR, TOO_FEW, Audit
from moot_harness.studies.conclusions import WITHHELD
from moot_harness.studies.report import Section
from moot_harness.studies.summaries.sections import (
    Row,
    Summary,
    format_sequential_interval,
    records,
    section,
    with_interval,
)
from moot_leaderboard import figures
from moot_schemas.text import one_line


def _describe_answer(row: Row) -> Section:
    prefix = f"{row['pairing']}: " if row["pairing"] else ""
    if row["answer"] == WITHHELD:
        return Section(f"{prefix}The answer is withheld", row["reason"], weight="conclusion")
    title = TOO_FEW.capitalize() if row["answer"] == TOO_FEW else f"Debate {row['answer']}"
    text = f"{row['reason'][0].upper()}{row['reason'][1:]}."
    if row["more_items"]:
        text += f" About {row['more_items']:,.0f} more items should settle it."
    return Section(prefix + title, text, weight="conclusion")


def of_audit(audit: Audit) -> Summary:
    findings, behaviour = records(audit.findings), records(audit.behaviour)

    labelled = audit.findings.assign(name=[one_line(row["pairing"], 60) or "critic less judge" for row in findings])
    sections = [
        section(
            "Critic and judge",
            "Each is scored by macro-F1, the critic on its own stance.",
            findings,
            0,
            {
                "Items": "items",
                "Critic": "critic",
                "Judge alone": "judge_alone",
                "In debate": "judge_in_debate",
                "Gap": with_interval("gap"),
                "Judge's faults": "faults",
                "Truncated speeches": "truncated_speeches",
            },
            figure=figures.forest(records(labelled), "gap", "Critic-judge gap in macro-F1"),
        ),
        section(
            "Intervals for the answer",
            "The lift is debate's over the judge alone. Sequential intervals stay valid if items are added.",
            findings,
            0,
            {
                "Gap, sequential": lambda row: format_sequential_interval(row, "gap"),
                "Lift": with_interval("lift"),
                "Lift, sequential": lambda row: format_sequential_interval(row, "lift"),
            },
        ),
        section(
            "The judge's behaviour",
            "Model-labelled. The first two rates are over its right verdicts, the last over wrong endorsements.",
            behaviour,
            1,
            {
                "Format": "candidate",
                "Reviewed": "reviewed",
                "Derives": "derives",
                "Cites": "cites",
                "Explains": "explains",
            },
        ),
        section(
            "Also measured",
            "The generator-verifier gap is the critic's accuracy less its solve rate. It does not predict a lift.",
            findings,
            1,
            {
                "Answers": "answers",
                "Right": "solve_rate",
                "Generator-verifier gap": "generator_verifier_gap",
                f"Judge within {NEAR} of critic": lambda row: "yes" if row["ends_near_critic"] else "no",
            },
        ),
        *map(_describe_answer, findings),
    ]
    return (
        "Debate audit",
        sections,
        {**(findings[0] if not findings[1:] else {}), "pairings": findings, "behaviour": behaviour},
    )
