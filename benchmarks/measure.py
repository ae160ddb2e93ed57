"""Times whole commands, and weighs each against a floor or a peer that ran beside it."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(sys.executable).parent
BARE = ("python", "-c", "import click")
PARSE = ("python", "-c", "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)")
MOST_TIME, MOST_MEMORY = 11, 1.5  # for ten times the work
ONCE = 30  # seconds, past which a contender is not run again
# A child's peak memory starts at its parent's, so a small process starts the command and reports on it.
_METER = """
import os, sys, time
began = time.perf_counter()
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, status)
"""


@dataclass
class Cost:
    """`megabytes` is the peak of the largest process. `busy` is the whole machine's processor time meanwhile."""

    seconds: float
    megabytes: float = 0
    busy: float = 0

    def __str__(self):
        return f"{1000 * self.seconds:.3g} ms" if self.seconds < 0.9995 else f"{self.seconds:.3g} s"


def cost(*command):
    env, before = {**os.environ, "PATH": f"{SCRIPTS}:{os.environ['PATH']}"}, _busy()
    meter = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    done = subprocess.run(meter, env=env, capture_output=True, stdin=subprocess.DEVNULL)
    seconds, megabytes, status = map(float, done.stdout.split())
    if status:
        sys.exit(f"{command} failed:\n{done.stderr.decode()}")
    return Cost(seconds, megabytes, _busy() - before)


def timed(work):
    """A call in this process."""
    began = time.perf_counter()
    work()
    return Cost(time.perf_counter() - began)


def _busy():
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def side_by_side(*contenders, rounds):
    """Each is a command or gives a `Cost`. They take turns, so that drift hits all alike. Times are medians."""
    found = [[] for _ in contenders]
    for _ in range(rounds):
        for each, costs in zip(contenders, found, strict=True):
            if not costs or costs[0].seconds < ONCE:
                costs.append(each() if callable(each) else cost(*each))
    return [
        Cost(
            statistics.median(each.seconds for each in costs),
            max(each.megabytes for each in costs),
            statistics.median(each.busy for each in costs),
        )
        for costs in found
    ]


def megabytes(pid, field="VmHWM"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


class Report:
    """Prints the lines of the table in docs/speed.md."""

    def __init__(self):
        self.part, self.missed, self.appendix = "", 0, []
        print("| Part | What | Result | Target | From |\n|---|---|---|---|---|")

    def line(self, what, value, unit="", *, at_most=None, at_least=None, basis=""):
        met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
        self.missed += not met
        target = f"≤ {at_most:.3g}" if at_most is not None else f"≥ {at_least:.3g}" if at_least else ""
        result = f"{value:{'.3g' if value < 999.5 else ',.0f'}} {unit}".strip()
        cells = [self.part and f"`{self.part}`", what, result, target and f"{target}: {'met' if met else '**missed**'}"]
        print("| " + " | ".join([*cells, basis]) + " |", flush=True)
        self.part = ""

    def ratio(self, what, one, other, **target):
        self.line(what, one.seconds / other.seconds, basis=f"{one} / {other}", **target)

    def tenfold(self, what, small, large):
        self.ratio(f"{what}: time", large, small, at_most=MOST_TIME)
        basis = f"{large.megabytes:.0f} MB / {small.megabytes:.0f} MB"
        self.line("Its memory", large.megabytes / small.megabytes, at_most=MOST_MEMORY, basis=basis)
