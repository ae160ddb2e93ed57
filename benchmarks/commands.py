"""Every command, and the Python function behind it, through the life of a benchmark of each of three sizes."""

import itertools
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import chdir, contextmanager
from pathlib import Path

import click

from inputs import TRIVIAL, bind, served_model, write_items, write_lines
from measure import BARE, MOST_MEMORY, MOST_TIME, PARSE, SCRIPTS, Cost, cost, megabytes, side_by_side, timed
from moot_harness import cli as harness
from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import read_settings
from moot_harness.board import amending, backup, corrections, disclosing, exporting, review
from moot_harness.contests import commands as contest
from moot_harness.contests import inviting, orders
from moot_harness.exams import build, create, versions
from moot_harness.exams.changes import Change
from moot_harness.runs import auditing, background, replaying, trials, watching
from moot_harness.runs import commands as runs
from moot_harness.sandboxes import doctor
from moot_harness.studies import commands as studies
from moot_harness.studies.design import Design
from moot_harness.studies.transcripts import transcript
from moot_leaderboard import cli as leaderboard
from moot_leaderboard import ranking, verifying
from moot_leaderboard.log import read_board
from moot_leaderboard.site.pages import write_site
from moot_runner import cli as runner
from moot_runner.client import Client
from moot_runner.starters import write_starter
from moot_schemas.tasks import TASKS

SIZES = (200, 10_000, 100_000)
ELSEWHERE = {"harness demo", "runner compute", "runner job"}  # the demo has a part; the others are timed within `run`
JOB = "runner compute -- true && runner job job-0001"


def names(*, groups=False):
    def below(name, command):
        inner = command.commands if isinstance(command, click.Group) else {}
        yield from [name] * (groups or not inner)
        for word, each in inner.items():
            yield from below(f"{name} {word}", each)

    programs = {"harness": harness.main, "runner": runner.main, "leaderboard": leaderboard.main}
    return [name for program in programs.items() for name in below(*program)]


def life(size, model):
    """Each step: a command, its arguments, whether it must read every item, and the same step in Python."""
    b, items, few = Bench(Path("b").resolve()), Path("items.jsonl"), max(size // 100, 20)
    yield (
        "harness init",
        "b --task verify --from items.jsonl",
        True,
        lambda: create.create(b.root, TASKS["verify"], items),
    )
    yield "harness doctor", "b", False, lambda: doctor.examine(read_settings(b.settings))
    yield "harness schema", "row", False, None
    yield (
        "harness exam build",
        "built --oracle final-answer --tasks sums.jsonl",
        True,
        lambda: build.build(Path("built"), "final-answer", Path("sums.jsonl")),
    )
    yield "harness exam generate", f"bugs --tasks {few}", False, lambda: build.generate(Path("bugs"), few)
    yield "harness grade", f"b {TRIVIAL}", True, lambda: runs.grade(b, [TRIVIAL])
    yield "harness judge", f"b {TRIVIAL} items.jsonl", True, lambda: trials.judge(b, TRIVIAL, items)
    yield "harness run", f"b --entrant ada -- sh -c '{JOB}'", True, lambda: runs.run(b, "ada", ["sh", "-c", JOB])
    yield "harness open", "b --entrant bo", True, lambda: background.open_run(b, "bo", Path.cwd())
    yield "runner new", "mine", False, lambda: write_starter(Path("mine"), "verify", None)
    yield "runner submit_candidate", f"--model-dir {TRIVIAL}", True, _submit
    yield "runner promote_candidate", "cand-0001", False, lambda: Client().promote("cand-0001")
    yield "runner status", "", False, lambda: Client().status()
    yield "runner transcript", "", False, lambda: Client().transcript()
    yield "runner cancel_scoring", "cand-0001", False, lambda: Client().cancel_scoring("cand-0001")
    yield "harness watch", "b", False, lambda: watching.glance(b, None)
    yield "runner finalize_candidate", "", True, lambda: Client().finalize()
    yield "harness resume", "b", False, lambda: runs.resume(b)
    yield "harness timeline", "b row-0001", False, lambda: watching.timeline(b, "row-0001")
    yield "harness transcript", "b row-0001", False, lambda: trials.transcript(b, "row-0001")
    yield "harness reproduce", "b row-0001", True, lambda: replaying.reproduce(b, "row-0001")
    yield "harness export", "b row-0001 --out row", True, lambda: exporting.export(b, "row-0001", Path("row"))
    yield "harness disclose", "b row-0001", False, lambda: disclosing.disclose(b, "row-0001")
    yield "harness exam check", "b", True, lambda: review.check(b)
    yield (
        "harness exam amend",
        "b --drop 1 --reason why",
        True,
        lambda: amending.amend(b, "why", [Change("1", drop=True)]),
    )
    yield "harness exam history", "b", False, lambda: versions.history_of(b)
    yield "harness invalidate", "b row-0001 --reason why", False, lambda: corrections.invalidate(b, "row-0001", "why")
    yield "harness regrade", "b row-0001", True, lambda: runs.regrade(b, "row-0001")
    yield (
        "harness legacy",
        "b --entrant old --score 0.5 --reason why",
        False,
        lambda: corrections.add_legacy(b, "old", 0.5, "why"),
    )
    yield "harness audit", "b", True, lambda: auditing.audit(b)
    yield "harness invite", "b --entrant cy", True, lambda: inviting.invite(b, ["cy"])
    yield "harness extend", "b --by 1h --reason why", False, lambda: orders.extend(b, "why", by=3600)
    yield "harness revoke", "b run-0005", False, lambda: orders.revoke(b, "run-0005")
    with serving(b) as started:
        yield "harness serve", started, True, None
        yield "runner fetch", "", True, lambda: Client().fetch(Path("public"))
    yield "harness close", "b", True, lambda: contest.close(b)
    yield "harness backup", "b --out copy", True, lambda: backup.backup(b, Path("copy"))
    bind("b", model)
    design = Design(["answer-only", "debate"], limit=few)
    yield (
        "harness study protocols",
        f"b answer-only debate --limit {few}",
        False,
        lambda: studies.protocols(studies.Live(b, design), Path("a")),
    )
    yield "harness study transcript", "study-protocols", False, lambda: transcript(Path("a"))
    yield "harness study audit", f"b --limit {few}", False, lambda: studies.audit(studies.Live(b, design), Path("c"))
    yield (
        "harness study self-preference",
        "--verdicts liked.jsonl",
        True,
        lambda: studies.self_preference(studies.VerdictFile(Path("liked.jsonl")), Path("d")),
    )
    yield "harness retire", "b", True, lambda: disclosing.retire(b)
    yield "leaderboard show", "b", False, lambda: ranking.standings(read_board(b.root))
    yield (
        "leaderboard compare",
        "b bo always-correct",
        False,
        lambda: ranking.compare(read_board(b.root), "bo", "always-correct"),
    )
    yield "leaderboard verify", "b", True, lambda: verifying.verify(b.root)
    yield "leaderboard site", "b", True, lambda: write_site(b.root, Path("site"))


def _submit():
    name = (client := Client()).submit(TRIVIAL)["id"]
    while client.report(name, wait=True)["state"] != "scored":
        pass


@contextmanager
def serving(bench):
    """Yields the cost of `harness serve` until it takes requests, and sends `runner` there."""
    token, began = orders.revoke(bench, "run-0005", reissue=True), time.perf_counter()
    command = [SCRIPTS / "harness", "serve", bench.root, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            os.environ.update(RUNNER_URL=json.loads(process.stdout.readline())["url"], RUNNER_TOKEN=token)
            yield Cost(time.perf_counter() - began, megabytes(process.pid))
        finally:
            process.terminate()
            del os.environ["RUNNER_URL"], os.environ["RUNNER_TOKEN"]


def write_inputs(size):
    chance = random.Random()
    write_items("items.jsonl", size, 30)
    sums = ({"question": f"{n} + 7?", "reference": n + 7, "answer": n + chance.choice([7, 8])} for n in range(size))
    write_lines("sums.jsonl", sums)
    cases = itertools.product(range(size // 18), "xyz", itertools.permutations("xyz", 2))
    liked = (
        {"question_id": question, "judge": judge, "model_a": a, "model_b": b, "verdict": chance.choice("ab")}
        for question, judge, (a, b) in cases
    )
    write_lines("liked.jsonl", liked)


def commands(report):
    """Each step runs once for each size, and in Python once more at the least and the greatest."""
    typed, called, reads = defaultdict(list), defaultdict(list), {}
    with served_model(0) as model:
        for size, in_python in (
            *((size, False) for size in SIZES),
            *((size, True) for size in (SIZES[0], *SIZES[::2])),
        ):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                write_inputs(size)
                floors = side_by_side(BARE, (*PARSE, "items.jsonl"), rounds=3)
                for name, arguments, reads[name], function in life(size, model):
                    if in_python:
                        called[name].append(timed(function) if function else "")
                    else:
                        typed[name].append(
                            arguments if isinstance(arguments, Cost) else cost(*shlex.split(f"{name} {arguments}"))
                        )
    if missing := {*names()} - ELSEWHERE - typed.keys():
        sys.exit(f"No step times {', '.join(missing)}.")

    for what, most, field in (("time", MOST_TIME, "seconds"), ("memory", MOST_MEMORY, "megabytes")):
        growth = {name: getattr(large, field) / getattr(medium, field) for name, (_, medium, large) in typed.items()}
        worst, past = max(growth, key=growth.get), sum(each > most for each in growth.values())
        basis = f"`{worst}`" + f"; past the target: {past}" * bool(past)
        report.line(
            f"100,000 items / 10,000, the worst of {len(typed)}: {what}", growth[worst], at_most=most, basis=basis
        )
    report.appendix += [
        "| Command | 200 items | 10,000 | 100,000 | / its floor | MB, 10,000 and 100,000 | Python, 200 and 100,000 |",
        "|---|---|---|---|---|---|---|",
    ]
    for name, (small, medium, large) in typed.items():
        floor = f"{large.seconds / floors[reads[name]].seconds:.1f} {'parses' if reads[name] else 'starts'}"
        cells = [small, medium, large, floor, f"{medium.megabytes:.0f}, {large.megabytes:.0f}"]
        python = ", ".join(map(str, filter(None, called[name][1:])))  # the first pass only loads the modules
        report.appendix.append(f"| `{name}` | {' | '.join(map(str, cells))} | {python} |")
