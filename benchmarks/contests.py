"""A hosted contest under load, and grading on a cluster."""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inputs import ROOT, TRIVIAL, init, write_items
from measure import cost, megabytes, side_by_side
from moot_harness.bench.folder import Bench
from moot_harness.contests import inviting
from moot_leaderboard.verifying import verify

sys.path.append(str(ROOT / "tests"))
import hosting

BUSY = """
def judge(item):
    return "correct" if sum(n * n for n in range(1_000_000)) % 2 else "incorrect"
"""


def contest(name, items=100, public_items=20):
    write_items("hidden.jsonl", items, 30)
    init(name, "hidden.jsonl", public_items)
    return Bench.at(Path(name))


def usage(process):
    """Megabytes, and open files."""
    return megabytes(process.pid, "VmRSS"), len(os.listdir(f"/proc/{process.pid}/fd"))


def rush(report, entrants=200):
    for kills in (False, True):
        bench = contest(f"kills-{kills}")
        with hosting.Host(bench.root) as host:
            deadline = time.time() + 20
            invitations = inviting.invite(bench, [f"entrant {n}" for n in range(entrants)], deadline=deadline)
            meanwhile = lambda: kills and hosting.kill_twice(host, deadline)  # noqa: B023, E731
            chosen, times = hosting.rush(host, invitations, deadline, TRIVIAL, meanwhile=meanwhile)
            while "pending" in (bench.board / "table.json").read_text():
                time.sleep(0.5)
            graded, memory = time.time() - deadline, usage(host.process)[0]
        found, choices = verify(bench.root), sum(map(len, chosen.values()))
        wrong = len(hosting.mishandled(found.board.rows.values(), chosen)) + (not found.ok)
        basis = f"{choices:,} choices; all rows out {graded:.0f} s after the deadline; {memory:.0f} MB"
        report.line(f"{entrants} entrants, {2 * kills} kills: runs mishandled", wrong, at_most=0, basis=basis)
        if not kills:
            slow, basis = statistics.quantiles(times, n=100)[98], f"Median: {1000 * statistics.median(times):.0f} ms"
            report.line("A promotion, 99th percentile", 1000 * slow, "ms", at_most=100, basis=basis)


def flat(report, entrants=200, each=50):
    """Four entrants at a time submit, and wait for each public score."""
    bench, samples = contest("bench"), []

    def enter(invitation):
        client = host.client(invitation.token)
        (folder := Path(invitation.run)).mkdir()
        for file in TRIVIAL.glob("*.*"):
            (folder / file.name).write_bytes(file.read_bytes())
        for _ in range(each):
            (folder / "weights").write_bytes(os.urandom(1000))
            name = client.submit(folder, promote=True)["id"]
            while client.report(name, wait=True)["state"] != "scored":
                pass
            samples.append(usage(host.process))

    with hosting.Host(bench.root) as host, ThreadPoolExecutor(4) as pool:
        invitations, began = inviting.invite(bench, [f"e{n}" for n in range(entrants)], budget=86400), time.time()
        list(pool.map(enter, invitations))
    tenth, basis = len(samples) // 10, f"{len(samples) / (time.time() - began):.1f} submissions scored a second"
    for place, what in enumerate(("Memory in MB", "Open files")):
        early, late = (
            statistics.median(x[place] for x in part) for part in (samples[tenth : 2 * tenth], samples[-tenth:])
        )
        title = f"{what}, last tenth of {len(samples):,} submissions / the second"
        report.line(title, late / early, at_most=1.1, basis=f"{late:.0f} / {early:.0f}; {basis}")


def cluster(report):
    from distributed import LocalCluster

    bench = contest("bench", items=600, public_items=2)
    (busy := Path("busy")).mkdir()
    (busy / "candidate.toml").write_bytes((TRIVIAL / "candidate.toml").read_bytes())
    (busy / "judge.py").write_text(BUSY)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

    def grade(workers, *prefix):
        scheduler = f'scheduler = "{workers.scheduler_address}"' if workers else ""
        bench.settings.write_text(f"{scheduler}\n[runs]\nattempts = 100\n")
        return cost(*prefix, "harness", "grade", bench.root, busy)

    with LocalCluster(n_workers=1, **options) as one, LocalCluster(n_workers=2, **options) as two:
        ways = (lambda: grade(one), lambda: grade(two), lambda: grade(None, "taskset", "-c", "0"), lambda: grade(None))
        one, two, core, cores = side_by_side(*ways, rounds=1)
    report.ratio("A candidate that computes: one Dask worker / two", one, two, at_least=1.7)
    report.ratio("With no cluster: one core / all", core, cores)
