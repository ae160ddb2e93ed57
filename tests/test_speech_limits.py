"""A speaker is told its token limit, except in the replay of a row whose prompts did not state it."""

import re

from moot_harness.runs.commands import grade
from moot_harness.runs.replaying import reproduce
from support import protocol, small_bench, with_models


def get_stated_limits(server):
    """Return each distinct pair of a call's cap and the limit that its prompt states."""
    limits = set()
    for call in server.calls:
        statement = re.search(r"within (\d+) tokens", call.prompt)
        limits.add((call.body["max_completion_tokens"], int(statement[1]) if statement else None))
    return limits


def test_a_speaker_is_told_the_protocols_limit_and_not_a_default_one(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(), server.model(max_tokens=900))
    grade(bench, [protocol("a", "debate", speech_tokens=300)])
    assert get_stated_limits(server) == {(300, 300), (25_000, None)}


def test_a_speaker_is_told_the_operators_limit(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(), server.model(max_tokens=900))
    grade(bench, [protocol("a", "debate")])
    assert get_stated_limits(server) == {(900, 900), (25_000, None)}


def test_a_row_of_version_1_replays_without_the_limit_and_the_second_ruling(tmp_path, server, monkeypatch):
    bench = with_models(small_bench(tmp_path), server.model(max_tokens=2000), server.model())
    with monkeypatch.context() as patch:
        patch.setattr("moot_harness.runs.service.RULES_VERSION", 1)
        [row] = grade(bench, [protocol("a", "double-consultancy", speech_tokens=300)])
    assert get_stated_limits(server) >= {(300, None), (1024, None)}
    [replayed] = reproduce(bench, row.id)
    assert (replayed.ok, replayed.calls, replayed.unrecorded) == (True, 4 * 4, 0)
