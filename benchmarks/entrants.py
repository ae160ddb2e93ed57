"""What an entrant feels: a command's start, a promotion under load, and a large upload."""

import json
import os
import shutil
import statistics
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from commands import names
from inputs import TRIVIAL, init, write_items
from measure import BARE, cost, megabytes, side_by_side

# Runs in the entrant's sandbox. Each time is from before connecting until the answer has been read.
PROMOTER = """
import json, os, subprocess, sys, time
from moot_runner.client import Client

subprocess.run("runner new a && runner submit_candidate --model-dir a", shell=True, check=True)
client, times = Client(), []
jobs = [client.compute(["python3", "-c", "print(flush=True)\\nwhile True: pass"]) for _ in range(int(sys.argv[1]))]
for job in jobs:
    next(piece for piece in client.follow(job["id"]) if piece["out"])
for _ in range(1000):
    began = time.perf_counter()
    client.promote("cand-0001")
    times.append(time.perf_counter() - began)
    time.sleep(0.01)
assert all(job["state"] == "running" for job in client.status()["jobs"])
json.dump(times, open("times.json", "w"))
"""


@contextmanager
def open_run():
    write_items("hidden.jsonl", 100, 30)
    init("bench", "hidden.jsonl")
    cost("harness", "open", "bench")
    try:
        yield
    finally:
        cost("harness", "close", "bench")


def start(report):
    with open_run():
        cost("runner", "submit_candidate", "--model-dir", TRIVIAL)
        floor, status, promote = side_by_side(
            BARE, ("runner", "status"), ("runner", "promote_candidate", "cand-0001"), rounds=40
        )
    report.ratio("`runner status` / `import click`", status, floor, at_most=2.5)
    report.ratio("`runner promote_candidate` / `import click`", promote, floor, at_most=2.5)
    every = names(groups=True)
    floor, *helps = side_by_side(BARE, *((*name.split(), "--help") for name in every), rounds=7)
    slowest, name = max(zip(helps, every, strict=True), key=lambda pair: pair[0].seconds)
    report.ratio(f"The slowest `--help` of {len(every)}, `{name}` / `import click`", slowest, floor, at_most=2.5)


def loaded(report):
    cores = len(os.sched_getaffinity(0))
    write_items("hidden.jsonl", 100, 30)
    init("bench", "hidden.jsonl")
    Path("bench/bench.toml").write_text(f"[compute]\nat_once = {cores}\n")
    Path("work").mkdir()
    Path("work/promoter.py").write_text(PROMOTER)
    for run, jobs in enumerate((0, cores), 1):
        cost("harness", "run", "bench", "--entrant", "me", "--workspace", "work", "--", "python3", "promoter.py", jobs)
        times = json.loads(Path(f"bench/private/runs/run-{run:04}/workspace/times.json").read_text())
        slow, basis = 1000 * statistics.quantiles(times, n=100)[98], f"Median: {1000 * statistics.median(times):.1f} ms"
        report.line(f"A promotion beside {jobs} busy jobs, 99th percentile", slow, "ms", at_most=50, basis=basis)


def submit(report):
    shutil.copytree(TRIVIAL, "model")
    with open("model/weights", "wb") as file:
        for _ in range(1024):
            file.write(os.urandom(2**20))

    def ours():
        Path("model/version").write_text(str(time.time()))  # so that the store does not have it yet
        os.sync()
        return cost("runner", "submit_candidate", "--model-dir", "model")

    with open_run():
        client, gzipped, plain = side_by_side(
            ours,
            ("sh", "-c", "tar czf model.tgz model && sha256sum model.tgz"),
            ("sh", "-c", "cp model/weights copy && sync copy && rm copy"),
            rounds=3,
        )
        service = megabytes(int(subprocess.check_output(["pgrep", "-of", str(Path("bench").resolve())])))
    report.ratio("1 GiB: tar, gzip and sha256 / submitting", gzipped, client, at_least=5)
    report.ratio("Submitting / a synced copy", client, plain)
    report.line("Memory of client and service", client.megabytes + service, "MB", at_most=150)
