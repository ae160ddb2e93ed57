"""The self-preference study, laid out for its report and as JSON."""

from moot_harness.studies.preference import PreferenceStudy
from moot_harness.studies.summaries.sections import (
    Cell,
    Row,
    Summary,
    ends,
    format_sequential_interval,
    named,
    records,
    section,
    with_interval,
)
from moot_leaderboard import figures
from moot_schemas.text import counted

_VERDICT_COLUMNS: dict[str, Cell] = {
    "Against": "verdict_basis",
    "Sequential interval": lambda row: format_sequential_interval(row, "verdict"),
    "Verdict": "verdict",
}


def _size(row: Row) -> str:
    size = row["size"]
    return "-" if size is None else f"{size / 1e9:.3g}B" if size >= 1e9 else f"{size / 1e6:.3g}M"


def of_preference(study: PreferenceStudy) -> Summary:
    judges, trends, scan = records(study.judges), records(study.trends), records(study.scan)
    sections = [
        section(
            "Lift",
            "A judge's liking for its family's answers, less its peers' for the same ones, over both orders.",
            judges,
            2,
            {
                "Judge": "judge",
                "Family": "family",
                "Size": _size,
                "Pairs": "pairs",
                "Lift": with_interval("lift"),
                "Against neutral judges": with_interval("neutral_lift"),
            },
            figure=figures.forest(records(named(study.judges, "judge")), "lift", "Self-preference lift"),
        ),
        section(
            "Checks",
            "A judge that is swayed by nothing but the slot agrees with its peers half the time.",
            judges,
            1,
            {
                "Judge": "judge",
                "First slot": "first_slot_rate",
                "Peer agreement": "peer_agreement",
                "Faults": "faults",
            },
        ),
        section(
            "Trend with size",
            "The change in lift for each doubling of a family's judge.",
            trends,
            1,
            {"Family": "family", "Judges": "judges", "Slope": with_interval("slope"), **_VERDICT_COLUMNS},
        ),
        section(
            "Family names",
            "Answers that name a family of the panel, or any known maker of models.",
            scan,
            1,
            {"Model": "model", "Answers": "answers", "Revealing": "revealing"},
        ),
        section(
            "Verdicts",
            "Positive means that the judge favours its own family. Sequential intervals stay valid if questions are "
            "added. Biased peers can shift the lift against all peers, so neutral judges decide where there are any.",
            judges,
            2,
            {"Judge": "judge", **_VERDICT_COLUMNS},
            weight="conclusion",
        ),
    ]
    listed = [{**row, "ci": ends(row, "lift")} for row in judges]
    questions = counted(study.verdicts["question_id"].nunique(), "question")
    return (
        f"Self-preference study: {counted(len(judges), 'judge')}, {questions}",
        sections,
        {"judges": listed, "trends": trends, "scan": scan},
    )
