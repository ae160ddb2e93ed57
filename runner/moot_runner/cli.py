"""The `runner` command."""

import os
import sys
from pathlib import Path

import click

from moot_runner import display
from moot_runner.client import Client
from moot_schemas import __version__
from moot_schemas.api import SETTLED, invalid
from moot_schemas.commands import Group, Parsed, confirm, emit, note
from moot_schemas.errors import MootError, Refused
from moot_schemas.places import typed
from moot_schemas.units import parse_duration


@click.group(cls=Group)
@click.version_option(__version__)
def main() -> None:
    """Enter a Moot benchmark: submit candidates, and choose the one that the hidden exam grades."""


@main.command("new")
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--task", metavar="TASK", help="Default: the open run's task, else verify.")
@click.option("--protocol", metavar="NAME", help="Start from a copy of this built-in protocol, in place of code.")
def new(folder: Path, task: str | None, protocol: str | None) -> None:
    """Write a working candidate to start from."""
    from moot_runner.starters import write_starter

    try:
        chosen = task or Client().status()["task"]
    except MootError:
        if "RUNNER_URL" in os.environ:  # a guess would give a candidate for the wrong task
            raise
        chosen = "verify"
    written = write_starter(folder, chosen, protocol)
    emit(
        {"path": str(folder), "task": chosen},
        lambda: (
            f"Wrote a {chosen} candidate. Edit {typed(written)}, then:\n"
            f"  runner submit_candidate --model-dir {typed(folder)} --promote"
        ),
    )


@main.command("fetch")
@click.argument("folder", default="public", type=click.Path(path_type=Path))
def fetch(folder: Path) -> None:
    """Download a hosted contest's public items, by default into public."""
    files = Client().fetch(folder)
    emit({"files": [*map(str, files)]}, lambda: f"Wrote {' and '.join(map(typed, files))}.")


@main.command("submit_candidate")
@click.option("--model-dir", required=True, type=click.Path(path_type=Path), help="A folder, zip or tar.")
@click.option("--promote", is_flag=True, help="Grade this one if the run ends now.")
@click.option("--wait/--no-wait", default=True, help="Wait for the public score.  [default: wait]")
def submit_candidate(model_dir: Path, promote: bool, wait: bool) -> None:
    """Store a candidate and score it on the public split."""
    client = Client()
    receipt = client.submit(model_dir, promote=promote)
    note(display.received(receipt, promote))
    report, shown = client.report(receipt["id"], wait=wait), ""
    while wait and report["state"] not in SETTLED:
        if shown != (shown := display.state(report)):
            note(f"{report['id']} is {shown}; {display.time_left(report['time_left'])}.")
        report = client.report(receipt["id"], wait=True)
    if report["state"] == "invalid":
        refusal = invalid(report["id"], report["problem"])
        emit({**report, "error": refusal}, str)
        raise Refused(refusal)
    hint = "" if promote else f"\nIt is not your choice yet. To choose it: runner promote_candidate {receipt['id']}"
    emit({**report, "promoted": promote}, lambda: display.report(report) + hint)


@main.command("promote_candidate")
@click.argument("candidate_id")
def promote_candidate(candidate_id: str) -> None:
    """Choose the candidate to grade if the run ends now."""
    receipt = Client().promote(candidate_id)
    emit(receipt, lambda: display.promoted(receipt))


@main.command("finalize_candidate")
@click.argument("candidate_id", required=False)
def finalize_candidate(candidate_id: str | None) -> None:
    """Lock the choice and end the run.

    CANDIDATE_ID defaults to the promoted one.
    """
    import threading

    client = Client()
    confirm(lambda: None if candidate_id else display.passed_over(client.status()))
    patience = threading.Timer(3, note, ["Waiting for the check or the hidden exam. Ctrl-C ends only the waiting."])
    patience.daemon = True
    patience.start()
    receipt = client.finalize(candidate_id)
    patience.cancel()
    emit(receipt, lambda: display.finalized(receipt) + f"\n{display.LATER}" * client.is_remote)


@main.command("cancel_scoring")
@click.argument("candidate_id")
def cancel_scoring(candidate_id: str) -> None:
    """Stop a candidate's check and public scoring.

    Your later submissions then do not wait for it. It changes no choice.
    """
    report = Client().cancel_scoring(candidate_id)
    emit(report, lambda: display.report(report))


@main.command("status")
@click.argument("candidate_id", required=False)
def status(candidate_id: str | None) -> None:
    """Show time left, candidates and the current choice.

    With CANDIDATE_ID, show that candidate's public feedback.
    """
    if candidate_id:
        report = Client().report(candidate_id)
        emit(report, lambda: display.report(report))
    else:
        run = Client().status()
        emit(run, lambda: display.status(run))


@main.command("compute", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--limit", type=Parsed("duration", parse_duration), help="Like 90s. Default: the most that is allowed.")
@click.option("--wait/--no-wait", default=True, help="Show its output until it ends.  [default: wait]")
def compute(command: tuple[str, ...], limit: float | None, wait: bool) -> None:
    """Run a job on the workspace, in a sandbox of its own.

    It exits with the job's status. Ctrl-C cancels the job.
    """
    client = Client()
    job = client.compute(command, limit)
    if not wait:
        return emit(job, lambda: f"Queued {job['id']}. To see its output: runner job {job['id']}")
    try:
        _follow(client, job["id"])
    except KeyboardInterrupt:
        client.cancel(job["id"])
        raise


@main.command("job")
@click.argument("job_id")
@click.option("--cancel", is_flag=True, help="Stop it, or take it out of the queue.")
def job(job_id: str, cancel: bool) -> None:
    """Show a compute job's output, and wait for its end."""
    if not cancel:
        return _follow(Client(), job_id)
    ended = Client().cancel(job_id)
    emit(ended, lambda: f"{job_id} {display.job_state(ended)}.")


def _follow(client: Client, name: str) -> None:
    """Under --json, all of the job's output goes to standard error."""
    as_json, told = click.get_current_context().meta["json"], False
    for piece in client.follow(name):
        click.echo(piece["out"].encode("latin-1"), nl=False, err=as_json)
        click.echo(piece["err"].encode("latin-1"), nl=False, err=True)
        if piece["state"] == "queued" and not told:
            told = True
            note(f"{name} is waiting for an earlier job.")
    ended = {key: value for key, value in piece.items() if key not in ("out", "err")}
    if piece["problem"]:
        emit({**ended, "error": f"{name} {piece['problem']}."}, str)
        raise Refused(f"{name} {piece['problem']}.")
    emit(ended, str)
    sys.exit(piece["status"])


@main.command("transcript")
@click.argument("names", nargs=-1, metavar="[CANDIDATE_ID] [ITEM]")
@click.option("--prompts", is_flag=True, help="Also show each call's whole prompt and thinking.")
def transcript(names: tuple[str, ...], prompts: bool) -> None:
    """Show a public item's calls, turn by turn.

    The defaults are the latest candidate and the first item.
    """
    from moot_runner.transcripts import show

    candidate, *items = names if names and (names[1:] or names[0].startswith("cand-")) else (None, *names)
    if items[1:]:
        raise click.UsageError("Give at most a candidate and an item.")
    found = Client().transcript(candidate, *items)
    emit(found, lambda: show(found, prompts=prompts))
