"""A row replays by the version of the verdict rules under which it was graded."""

from moot_harness.runs.commands import grade
from moot_harness.runs.replaying import reproduce
from standin import truth
from support import candidate, protocol, small_bench, with_models


def test_a_row_of_version_1_replays_with_the_retries_that_its_reader_needed(tmp_path, server, monkeypatch):
    bench = with_models(small_bench(tmp_path), server.model())
    server.answer = lambda request: f"VERDICT: {truth(request)}, because of the sum"
    with monkeypatch.context() as patch:
        patch.setattr("moot_harness.runs.service.RULES_VERSION", 1)
        [row] = grade(bench, [protocol("a", "answer-only")])
    assert row.runs[0].faults == {"unreadable": 4}
    [replayed] = reproduce(bench, row.id)
    assert (replayed.ok, replayed.calls, replayed.unrecorded) == (True, 8, 0)


def test_a_row_of_version_1_replays_an_unlisted_option_as_it_was_recorded(tmp_path, monkeypatch):
    bench = small_bench(tmp_path, "choice")
    with monkeypatch.context() as patch:
        patch.setattr("moot_harness.runs.service.RULES_VERSION", 1)
        [row] = grade(bench, [candidate(tmp_path / "eighth", "def judge(item): return 7")])
    assert row.runs[0].faults == {}
    assert reproduce(bench, row.id)[0].ok
