"""The contract among `runner`, `harness` and `leaderboard`: formats, tasks, the selection rule, errors."""

__version__ = "0.1.0"
# Objects. At Python's 700, collecting garbage takes a tenth of the time that modules load or calls are in flight.
COLLECT_AFTER = 50_000
