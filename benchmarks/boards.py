"""A board of 1,000 rows: printing it, verifying it, and publishing one more."""

import itertools
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from inputs import TRIVIAL, init, write_items
from measure import cost, side_by_side
from moot_harness.bench.folder import Bench
from moot_harness.bench.splits import Split
from moot_harness.board.batches import next_batch
from moot_harness.board.rows import graded, publish
from moot_harness.grading.counting import count
from moot_harness.records.events import Opened, Outcome
from moot_harness.records.ledger import Ledger
from moot_harness.records.public_log import PublicLog
from moot_harness.runs import commands


def fill(bench, rows):
    """Rows of simulated verdicts, published as real ones are. Every tenth has three runs."""
    [first], log, chance = commands.grade(bench, [TRIVIAL]), PublicLog(bench), np.random.default_rng()
    with closing(Ledger(bench.private)) as ledger:
        model = ledger.latest(Opened)
        with log.locked() as board:
            task, split = board.exam.shaped(), Split.of(bench, board.exam, "hidden")
        for number in range(1, rows):
            with log.locked() as board:
                seeds = 1 if number % 10 else 3
                batch = next_batch(board, ledger, f"entrant {number}", model.plan, seeds, model.settings)
                ledger.append(batch.row, opened := msgspec.structs.replace(model, batch=batch))
                log.append(batch=batch)
            runs, skill = [], chance.uniform(0, 0.9)
            for run, seed in batch.seeds.items():
                said = np.where(chance.random(len(split)) < skill, split.labels, chance.choice(task.labels, len(split)))
                tally = count(task, split, map(Outcome, itertools.count(), said), bench.seed("resample", "hidden"))
                runs.append(graded(replace(first.runs[0], id=run, seed=seed), tally))
            publish(log, ledger, opened, runs, first.versions)


def board(report, rows=1000):
    write_items("hidden.jsonl", 1000, 30)
    init("empty", "hidden.jsonl"), init("full", "hidden.jsonl")
    fill(Bench.at(Path("full")), rows)
    names = (f"late {number}" for number in itertools.count())
    parse = "import glob, json\nfor path in glob.glob('full/board/log/*'): json.load(open(path))"
    floor, shown, verified, first, later = side_by_side(
        ("python", "-c", parse),
        ("leaderboard", "full"),
        ("leaderboard", "verify", "full"),
        lambda: cost("harness", "grade", "empty", TRIVIAL, "--entrant", next(names)),
        lambda: cost("harness", "grade", "full", TRIVIAL, "--entrant", next(names)),
        rounds=7,
    )
    report.line(
        f"Printing {rows:,} rows with rank ranges", shown.seconds, "s", at_most=1, basis=f"Parsing them: {floor}"
    )
    report.line("Verifying them", verified.seconds, "s", at_most=3)
    basis = f"`grade`: {later}, less {first} on an empty board"
    report.line("What they add to publishing one more", later.seconds - first.seconds, "s", at_most=0.5, basis=basis)
    site = cost("leaderboard", "site", "full")
    report.line("Writing their site", site.seconds, "s", basis=f"{site.megabytes:.0f} MB")
