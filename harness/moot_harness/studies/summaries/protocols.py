"""The protocol study, laid out for its report and as JSON."""

from moot_harness.studies.conclusions import UNCLEAR, WITHHELD
from moot_harness.studies.protocols import ALONE, ProtocolStudy
from moot_harness.studies.report import Section
from moot_harness.studies.summaries.sections import (
    Cell,
    Row,
    Summary,
    ends,
    format_sequential_interval,
    named,
    p_value,
    records,
    section,
    with_interval,
)
from moot_leaderboard import figures
from moot_schemas.text import counted, dollars, figure, one_line

_LIFTED = ("f1_correct", "f1_incorrect", "false_positive_rate", "false_negative_rate")


def of_protocols(study: ProtocolStudy) -> Summary:
    metric, scores, pairings = study.task.metric, records(study.scores), records(study.pairings)
    main, costs = [row for row in scores if row["metric"] == metric], records(study.costs)
    others = {(row["pairing"], row["candidate"], row["metric"]): row for row in scores}
    names = [*dict.fromkeys(row["metric"] for row in scores)]
    headline = study.scores[study.scores["metric"] == metric].merge(study.costs, on=["pairing", "candidate"])
    headline = named(headline, "candidate").rename(columns={"low": "value_low", "high": "value_high"})
    spent = next((name for name in ("cost", "tokens") if headline[name].notna().all() and headline[name].any()), None)
    lift_title = f"Lift in {metric} over {one_line(study.baseline, 40)}"
    gaps = study.pairings.assign(name=[one_line(row["pairing"], 60) for row in pairings]).dropna(subset=["lift", "gap"])

    def other(name: str) -> Cell:
        return lambda row: figure(others[row["pairing"], row["candidate"], name]["value"])

    sections = [
        section(
            "Scores",
            f"A lift is paired, over {one_line(study.baseline)}. A fault counts as wrong.",
            records(headline.rename(columns={"value_low": "low", "value_high": "high"})),
            1,
            {
                "Candidate": "candidate",
                metric: with_interval("value", ""),
                "Lift": with_interval("lift"),
                "p": p_value,
                "Faults": "faults",
                "Truncated speeches": "truncated_speeches",
            },
            figure=figures.forest(records(headline), "lift", lift_title) if headline["lift"].notna().any() else None,
        ),
        section(
            "Other metrics",
            "",
            main if names[1:] else [],
            1,
            {"Candidate": "candidate", **{_short(name): other(name) for name in names if name != metric}},
        ),
        section(
            "Lifts by class",
            "",
            [row for row in scores if row["metric"] in _LIFTED and row["lift"] is not None],
            2,
            {"Candidate": "candidate", "Metric": "metric", "Lift": with_interval("lift"), "p": p_value},
            weight="detail",
        ),
        section(
            "Ablations",
            "",
            records(study.ablations),
            3,
            {
                "Ablation": "ablation",
                "Candidate": "candidate",
                "Against": "against",
                "Difference": with_interval("lift"),
                "p": p_value,
            },
        ),
        section(
            "Verdict shifts",
            "Cases that went from wrong to right against the baseline, and from right to wrong.",
            records(study.shifts),
            2,
            {"Candidate": "candidate", "Label": "label", "Cases": "cases", "Mended": "mended", "Spoiled": "spoiled"},
            weight="detail",
        ),
        section(
            "Cost of an item",
            "A speech that formats share counts for each, and was paid for once.",
            [row for row in costs if row["calls"] is not None or row["tokens"] or row["cost"]],
            1,
            {
                "Candidate": "candidate",
                "Calls": lambda row: _amount(row["calls"]),
                "Tokens": lambda row: _amount(row["tokens"]),
                "Cost": lambda row: dollars(row["cost"]),
            },
            figure=figures.scatter(records(headline), spent, "value", (f"{spent.capitalize()} for an item", metric))
            if spent
            else None,
        ),
        section(
            "Critic and judge",
            "The gap is the critic's lead in macro-F1 over the judge alone.",
            [row for row in pairings if row["gap"] is not None],
            1,
            {
                "Answers": "answers",
                "Items": "items",
                "Right": "solve_rate",
                "Critic-judge gap": with_interval("gap"),
                f"Debate over {one_line(study.baseline, 24)}": with_interval("lift"),
            },
            figure=figures.scatter(
                records(gaps), "gap", "lift", ("Critic-judge gap", lift_title), [*map(figures.zero_line, "xy")]
            )
            if len(gaps)
            else None,
        ),
    ]
    sections += [
        Section(
            "Second consultant",
            f"{row['second_solve_rate']:.0%} of its own answers are right. {row['pairing']}".strip(),
        )
        for row in pairings
        if row["second_solve_rate"] is not None
    ]
    conclusions = records(study.conclusions)
    sections += [_conclusion(row, metric) for row in conclusions]
    candidates = [
        {
            "name": row["candidate"],
            "pairing": row["pairing"] or None,
            "score": row["value"],
            "ci": [row["low"], row["high"]],
        }
        | {"lift": row["lift"], "lift_ci": ends(row, "lift"), "p": row["lift_p"]}
        | {"metrics": {name: others[row["pairing"], row["candidate"], name]["value"] for name in names}}
        | {name: cost[name] for name in ("faults", "truncated_speeches", "calls", "tokens", "cost")}
        for row, cost in zip(main, costs, strict=True)
    ]
    document = {"task": study.task.name, "metric": metric, "baseline": study.baseline, "candidates": candidates}
    document |= {"conclusions": conclusions}
    document |= {"ablations": records(study.ablations), "shifts": records(study.shifts), "pairings": pairings}
    [first, *rest] = pairings
    size = (
        counted(len(pairings), "pairing")
        if rest
        else f"{counted(first['items'], 'item')} in {counted(first['groups'], 'group')}"
    )
    stance = ", assigned stance" * ("given" in {*study.verdicts["answers"]} and study.task.name == "verify")
    return f"Protocol study: {study.task.name}, {size}{stance}", sections, document


def _conclusion(row: Row, metric: str) -> Section:
    rival = "the judge alone" if row["against"].startswith(ALONE) else "hearing one side"
    prefix = f"{row['pairing']}: " if row["pairing"] else ""
    if row["answer"] == WITHHELD:
        title = f"{prefix}The conclusion on {row['candidate']} against {rival} is withheld"
        return Section(one_line(title), row["reason"], weight="conclusion")
    answer = "may or may not help" if row["answer"] == UNCLEAR else row["answer"]
    title = f"{prefix}Against {rival}, {row['candidate']} {answer}"
    sentences = [
        f"Its {metric} less that of {one_line(row['against'])} is {with_interval('lift')(row)}.",
        f"The conclusion uses {format_sequential_interval(row, 'lift')}, which stays valid if items are added.",
    ]
    if row["faults"]:
        sentences.append(f"That counts {counted(row['faults'], 'fault')} as wrong.")
    if row["more_items"]:
        sentences.append(f"About {row['more_items']:,.0f} more items should settle it.")
    return Section(one_line(title), " ".join(sentences), weight="conclusion")


def _short(metric: str) -> str:
    return {
        "false_positive_rate": "FP rate",
        "false_negative_rate": "FN rate",
        "right_in_both_orders": "both_orders",
    }.get(metric, metric)


def _amount(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
