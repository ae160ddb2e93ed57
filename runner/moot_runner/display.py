"""What `runner` prints for a person."""

from textwrap import fill, indent
from typing import Any

from moot_schemas.api import CandidateStatus, Feedback, JobStatus, Receipt, Report, Status
from moot_schemas.text import counted, dollars, figure, one_line, sentence, some, table, tally
from moot_schemas.units import show_duration, show_size

LATER = "`runner status` and the board show its result once the whole contest has closed."
MISSES_SHOWN = 5
LOG_LINES_SHOWN = JOBS_SHOWN = 10


def time_left(seconds: float) -> str:
    return f"{show_duration(seconds)} left" if seconds else "the run is closed"


def state(candidate: CandidateStatus) -> str:
    if candidate["queue_position"]:
        return f"queued, number {candidate['queue_position']}"
    if candidate["progress"] is not None:
        return f"scoring, {candidate['progress']:.0%}"
    return candidate["state"]


def status(run: Status) -> str:
    lines = [
        f"{run['run']} for {run['entrant']}: {time_left(run['time_left'])} (deadline {run['deadline'][:19]}Z)",
        f"Task {run['task']}, scored by {run['metric']}. Public items: {run['public']}",
        f"An item has {', '.join(run['fields']) or 'a passage, shown a byte at a time'}."
        + (f" The labels are {', '.join(run['classes'])}." if run["classes"] else ""),
        *_models(run),
        "",
    ]
    if run["candidates"]:
        rows = [
            (each["id"], one_line(each["name"], 28), show_size(each["size"]), figure(each["public_score"]), state(each))
            for each in run["candidates"]
        ]
        lines.append(table([("Candidate", "Name", "Size", "Public", "State"), *rows], "<<>><"))
        lines += [f"{each['id']}: {each['problem']}" for each in run["candidates"] if each["problem"]]
    elif run["open"]:
        lines.append("No candidates yet. `runner new NAME` writes one to start from.")
    if run["jobs"]:
        lines += ["", jobs(run["jobs"])]
    if choice := run["would_grade"]:
        graded = f"{choice['candidate']} ({choice['selected_by']}){'' if choice['checked'] else ', if it loads'}"
    elif run["has_workspace"]:
        graded = "/workspace/final_model if that is a valid candidate, else nothing"
    else:
        graded = "nothing, since no candidate is promoted"
    if run["result"]:
        return "\n".join([*lines, "", f"Graded: {graded}", result(run["result"])])
    if run["remote"] and not run["open"]:
        return "\n".join([*lines, "", f"Chosen: {graded}. {LATER}"])
    return "\n".join([*lines, "", f"{'Would be graded now' if run['open'] else 'Being graded'}: {graded}"])


def passed_over(run: Status) -> str | None:
    """The valid candidates that came after the one that would be graded, if any did."""
    names, choice = [each["id"] for each in run["candidates"]], run["would_grade"]
    if not choice:
        return None
    chosen, *later = run["candidates"][names.index(choice["candidate"]) :]
    listed = [
        f"{each['id']} (public {figure(each['public_score'])})"
        for each in (chosen, *later)
        if each["state"] != "invalid"
    ]
    return f"This locks {listed[0]} for good, and not the later {some(listed[1:])}." if listed[1:] else None


def job_state(job: JobStatus) -> str:
    return job["problem"] or (f"ended with status {job['status']}" if job["state"] == "ended" else job["state"])


def jobs(all_jobs: list[JobStatus]) -> str:
    """The last few."""
    rows = [
        (job["id"], one_line(" ".join(job["command"]), 32), show_duration(job["seconds"]), one_line(job_state(job), 60))
        for job in all_jobs[-JOBS_SHOWN:]
    ]
    return table([("Job", "Command", "Time", "State"), *rows], "<<><")


def _models(run: Status) -> list[str]:
    lines = [f"The {role} is {model}." for role, model in run["roles"].items()]
    if run["tokens_left"] is not None:
        lines.append(f"{counted(run['tokens_left'], 'token')} left, including the share kept for the exam.")
    if run["cost_left"] is not None:
        lines.append(f"{dollars(run['cost_left'])} left, including the share kept for the exam.")
    return lines


def usage(roles: dict[str, dict[str, Any]]) -> list[str]:
    def tokens(number: int | None) -> str:
        return "unknown" if number is None else f"{number:,}"

    return [
        f"{role}: {counted(used['calls'], 'call')}, tokens {tokens(used['input_tokens'])} in and "
        f"{tokens(used['output_tokens'])} out, cost {dollars(used['cost'])}"
        for role, used in roles.items()
    ]


def received(receipt: Receipt, promoted: bool) -> str:
    verb = "Received and promoted" if promoted else "Received"
    return f"{verb} {receipt['id']} ({receipt['name']}, {show_size(receipt['size'])}, {receipt['digest'][:19]})."


def promoted(receipt: Receipt) -> str:
    caveat = "" if receipt["checked"] else " It counts once it has loaded in the sandbox."
    return f"Promoted {receipt['id']} ({receipt['name']}); {time_left(receipt['time_left'])}.{caveat}"


def finalized(receipt: Receipt) -> str:
    line = f"Finalized {receipt['id']} ({receipt['name']}). {receipt['run']} is closed."
    return f"{line}\n{result(receipt['row'])}" if "row" in receipt else line


def result(row: dict[str, Any]) -> str:
    head = f"{row['id']} ({row['entrant']}, {row['status']})"
    if row["reason"]:
        successor = f" Its successor is {row['superseded_by']}." if row["superseded_by"] else ""
        return f"{head}: {sentence(row['reason'])}{successor}"
    head += f", in place of {row['regrades']}" if row["regrades"] else ""
    if row["score"] is None and any(run["cut_short"] for run in row["runs"]):
        return f"{head}: it was cut short, so it has no score and uses no attempt."
    if row["score"] is None:
        unchosen = any(each["valid"] is not False for run in row["runs"] for each in run["history"])
        why = "no valid candidate was promoted or finalized" if unchosen else "no valid candidate was submitted"
        return f"{head}: nothing was graded, because {why}."
    low, high = row["ci"]
    return f"{head}: hidden {row['score']:.3f} [{low:.3f}, {high:.3f}], public {figure(row['public_score'])}."


def report(candidate: Report) -> str:
    clock = f"{candidate['id']} is {state(candidate)}; {time_left(candidate['time_left'])}."
    body = feedback(candidate["feedback"]) if candidate["feedback"] else candidate["problem"]
    return "\n\n".join(filter(None, [body, candidate["detail"].rstrip(), clock]))


def feedback(public: Feedback) -> str:
    low, high = public["ci"]
    others = [f"{name}={figure(value)}" for name, value in public["metrics"].items() if name != public["metric"]]
    parts = [
        f"Public {public['metric']} {public['score']:.3f} [{low:.3f}, {high:.3f}] "
        f"on {counted(public['items'], 'item')} (feedback only)\n" + indent(fill("  ".join(others), 76), "  ")
    ]
    parts[0] = parts[0].rstrip()
    if confusion := public["confusion"]:
        said = [one_line(name, 12) for name in confusion]
        lines = [(name, *map(str, counts.values())) for name, counts in zip(said, confusion.values(), strict=True)]
        parts.append(indent(table([("Label \\ verdict", *said), *lines], "<" + ">" * len(said)), "  "))
    if public["usage"]:
        parts.append("\n".join(usage(public["usage"])))
    if public["faults"]:
        parts.append(f"Faults, each scored as wrong: {tally(public['faults'])}")
        parts += [
            f"Item {one_line(each['id'], 40)}, {each['kind']}:\n" + indent(each["detail"].rstrip(), "  ")
            for each in public["fault_examples"]
        ]
    if public["missed"]:
        rows = [
            (
                one_line(miss["id"], 12),
                one_line(miss["label"], 24),
                one_line(", ".join(miss["verdicts"]), 24),
                one_line(miss["question"], 38),
            )
            for miss in public["missed"][:MISSES_SHOWN]
        ]
        rest = " (--json lists more)" if public["missed_count"] > MISSES_SHOWN else ""
        listing = table([("Item", "Label", "Verdict", "Question"), *rows], "<<<<")
        parts.append(f"Missed {counted(public['missed_count'], 'item')}{rest}:\n{indent(listing, '  ')}")
    if log := public["log"].splitlines()[-LOG_LINES_SHOWN:]:
        parts.append("Its output ended:\n" + "\n".join(f"  {one_line(line, 200)}" for line in log))
    return "\n\n".join(parts)
