"""Oracles: they label an answer by running it, or by comparing it with a reference."""

PYTHON_TESTS, IO_TESTS, GRID, FINAL_ANSWER = ORACLES = ("python-tests", "io-tests", "grid", "final-answer")
TIME_LIMIT = 3.0
