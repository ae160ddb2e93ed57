"""Making exams: labelling beside the human-eval package, the demo, and importing at two sizes."""

import os
import shutil
import subprocess
import sys

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from inputs import data_folder, write_items
from measure import cost, side_by_side

EVALUATE = """
import multiprocessing, sys
from human_eval.evaluation import evaluate_functional_correctness
multiprocessing.set_start_method("fork")  # its fastest, and no longer the default
evaluate_functional_correctness("samples.jsonl", [1], int(sys.argv[1]), 3.0, "problems.jsonl")
"""


def fresh(*command):
    shutil.rmtree("bench", ignore_errors=True)
    return cost("harness", *command)


def label(report):
    """Both run on this Python, with a limit of 3 s. The peer gets the better of two numbers of workers."""
    if not (folder := data_folder("label")):
        return
    for name in ("problems", "samples"):
        shutil.copyfile(folder / "humaneval" / f"{name}.jsonl", f"{name}.jsonl")
    install = ["pip", "install", "-q", "--no-deps", "--target", "peer", "human-eval==1.0.3", "tqdm"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    files, cores = ["--tasks", "problems.jsonl", "--answers", "samples.jsonl"], len(os.sched_getaffinity(0))
    ours, *theirs = side_by_side(
        lambda: fresh("exam", "build", "bench", "--oracle", "python-tests", *files),
        *(("env", "PYTHONPATH=peer", "python", "-c", EVALUATE, n) for n in (cores, 2 * cores)),
        rounds=3,
    )
    best = min(theirs, key=lambda each: each.seconds)
    report.ratio("3,280 HumanEval samples: `human-eval` / `exam build`", best, ours, at_least=2)


def demo(report):
    report.line("`harness demo`", cost("harness", "demo").seconds, "s", at_most=30)


def imports(report):
    for count in (100_000, 1_000_000):
        write_items(f"{count}.jsonl", count, 30)
        table = pyarrow.json.read_json(f"{count}.jsonl")
        pyarrow.csv.write_csv(table, f"{count}.csv")
        pyarrow.parquet.write_table(table, f"{count}.parquet")
    for suffix in ("jsonl", "csv", "parquet"):
        small, large = side_by_side(
            *(
                lambda source=f"{count}.{suffix}": fresh("init", "bench", "--task", "verify", "--from", source)
                for count in (100_000, 1_000_000)
            ),
            rounds=3,
        )
        report.tenfold(f"`init` of 1,000,000 items / 100,000, {suffix}", small, large)
