"""The harness's own cost in grading: for many items, many candidates, and each byte of a text."""

import os
import shutil
from pathlib import Path

from inputs import TRIVIAL, allow_repeated_grading, init, write_items
from measure import PARSE, cost, side_by_side

UNIFORM = """
import numpy
def predict(histories):
    return numpy.full((len(histories), 256), 1 / 256, numpy.float32)
"""


def grade(report):
    found = []
    for count, words, answers in ((100_000, 30, 1), (100_000, 330, 4), (1_000_000, 30, 1)):
        write_items("hidden.jsonl", count, words, answers)
        init("bench", "hidden.jsonl")
        parse, graded = side_by_side((*PARSE, "hidden.jsonl"), ("harness", "grade", "bench", TRIVIAL), rounds=3)
        found.append(graded)
        if count == 100_000:
            what = f"{count:,} items of {round(Path('hidden.jsonl').stat().st_size // count, -1):,} bytes, to a row"
            report.line(what, graded.seconds, "s", at_most=3 * parse.seconds + 3, basis=f"Parsing them: {parse}")
            report.line("Its memory", graded.megabytes, "MB", at_most=300)
    report.tenfold("1,000,000 items / 100,000", found[0], found[2])


def candidates(report):
    write_items("hidden.jsonl", 1000, 30)
    names = [f"judge-{number}" for number in range(100)]
    for name in names:
        shutil.copytree(TRIVIAL, name)
        Path(name, "candidate.toml").write_text(f'name = "{name}"\nentry = "judge:judge"\n')

    def graded(count):
        init("bench", "hidden.jsonl")
        return cost("harness", "grade", "bench", *names[:count])

    report.tenfold("`grade` of 100 candidates / 10", *side_by_side(lambda: graded(10), lambda: graded(100), rounds=3))


def compression(report):
    """The whole command, a trivial candidate's own time included, over the bytes of both splits."""
    Path("uniform").mkdir()
    Path("uniform/candidate.toml").write_text('name = "uniform"\nentry = "model:predict"\n')
    Path("uniform/model.py").write_text(UNIFORM)
    for size in (300_000, 3_000_000):
        Path("text.txt").write_bytes(os.urandom(size))
        cost("harness", "init", bench := f"bench-{size}", "--task", "compression", "--from", "text.txt")
        allow_repeated_grading(bench)
        [graded] = side_by_side(("harness", "grade", bench, "uniform"), rounds=3)
        report.line(f"Each of {size:,} bytes", 1e6 * graded.seconds / size, "µs", at_most=20, basis=str(graded))
