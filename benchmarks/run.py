"""Moot's speed targets, as the tables of docs/speed.md. Usage: python benchmarks/run.py [PART]..."""

import os
import sys
import tempfile
import traceback
from contextlib import chdir
from unittest.mock import patch

from boards import board
from commands import commands
from contests import cluster, flat, rush
from entrants import loaded, start, submit
from grading import candidates, compression, grade
from local import debate, logprob
from making import demo, imports, label
from measure import Report
from served import calls, served
from studies import paired

PARTS = {
    part.__name__: part
    for parts in (
        (start, loaded, submit, commands, demo, imports, label, grade, candidates, compression),
        (served, calls, logprob, debate, paired, board, rush, flat, cluster),
    )
    for part in parts
}

if __name__ == "__main__":
    if not PARTS.keys() >= {*sys.argv[1:]}:
        sys.exit(f"The parts are {', '.join(PARTS)}.")
    report = Report()
    for name in sys.argv[1:] or PARTS:
        report.part = name
        # Dask leaves OMP_NUM_THREADS=1 behind, which would slow the parts after it.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder), patch.dict(os.environ):
            try:
                PARTS[name](report)
            except Exception, SystemExit:  # the other parts' figures are still worth having
                traceback.print_exc()
                report.line(f"Errors that stopped `{name}`", 1, at_most=0)
    print("", *report.appendix, sep="\n")
    sys.exit(bool(report.missed))
