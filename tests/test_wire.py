"""The wire is two-way and carries many cases at once."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace as replaced

from moot_harness.bench.settings import TEMPLATE, read_settings
from moot_harness.grading.execute import execute
from moot_harness.grading.host import Host
from moot_harness.grading.job import Case, Job
from moot_harness.sandboxes.bubblewrap import Bubblewrap
from moot_harness.sandboxes.python import Python
from moot_schemas.errors import HarnessFault
from moot_schemas.tasks import TASKS
from moot_schemas.wire import Decoder, Kind, frame
from support import candidate, document


@pytest.fixture
def run(tmp_path):
    def go(code, asker_for, cases=20, **options):
        limits = replaced(read_settings(TEMPLATE).candidate, item_time=1)
        job = Job(
            Bubblewrap(Python.find(None)),
            candidate(tmp_path / "a", code),
            "judge:judge",
            TASKS["verify"],
            limits,
            1,
            asker_for,
        )
        wave, outcomes = (Case(1000 + n, json.dumps({"n": n}).encode()) for n in range(cases)), []
        asyncio.run(execute(replace(job, **options), [wave], outcomes.extend))
        assert len(outcomes) == cases
        return {outcome.case - 1000: outcome.fault or outcome.text for outcome in outcomes}

    return go


def echo(delay=0):
    def asker_for(case):
        asked = []

        async def ask(request):
            asked.append(json.loads(request)["messages"][0]["content"])
            await asyncio.sleep(delay)
            return json.dumps([f"{case.number}:{'+'.join(asked)}", False, None, len(asked)]).encode()

        return ask

    return asker_for


@given(st.lists(st.tuples(st.integers(0, 2**32 - 1), st.binary())), st.integers(1, 40))
def test_frames_carry_any_bytes_however_the_stream_is_cut(messages, step):
    stream, decoder = b"".join(frame(Kind.ASK, case, 3, payload) for case, payload in messages), Decoder()
    frames = [each for start in range(0, len(stream), step) for each in decoder.feed(stream[start : start + step])]
    assert frames == [(Kind.ASK, case, 3, payload) for case, payload in messages]


def test_many_cases_are_in_flight_each_with_several_exchanges(run):
    everyone = asyncio.Barrier(200)

    def asker_for(case):
        async def ask(request, reply=echo()(case)):  # noqa: B008
            await asyncio.wait_for(everyone.wait(), 20)
            return await reply(request)

        return ask

    code = """
        async def judge(item, models):
            await models.ask("judge", "one")
            return (await models.ask("judge", "two")).text
    """
    assert run(code, asker_for, 200) == {n: f"{1000 + n}:one+two" for n in range(200)}


def test_a_plain_function_blocks_on_its_asks_while_others_go_on(run):
    everyone = asyncio.Barrier(100)

    async def ask(request):
        await asyncio.wait_for(everyone.wait(), 20)
        return b'["ok", false, null, 1]'

    assert set(run("def judge(item, models): return models.ask('judge', '').text", lambda case: ask, 100).values()) == {
        "ok"
    }


def test_the_clock_stops_while_a_case_waits_on_the_harness_or_in_the_queue(run):
    asking = "async def judge(item, models): return (await models.ask('judge', 'x')).text"
    assert run(asking, echo(delay=1.5), 3) == {n: f"{1000 + n}:x" for n in range(3)}
    for kind in ("def", "async def"):
        assert set(run(f"import time\n{kind} judge(item): time.sleep(0.3); return 'ok'", echo(), 6).values()) == {"ok"}


@pytest.mark.parametrize(("misdeed", "fault"), [("os._exit(1)", "crash"), ("await asyncio.sleep(20)", "timeout")])
def test_neighbours_in_flight_run_again_with_fresh_budgets(run, misdeed, fault):
    code = f"""
        import asyncio, os
        async def judge(item, models):
            await models.ask("judge", "one")
            if item["n"] == 5:
                {misdeed}
            return (await models.ask("judge", "two")).text
    """
    assert run(code, echo(delay=0.02)) == {n: fault if n == 5 else f"{1000 + n}:one+two" for n in range(20)}


def test_an_answer_is_kept_when_the_next_case_spoils_the_wire_before_a_busy_harness_has_read_it(run, monkeypatch):
    flush = Host._flush
    monkeypatch.setattr(Host, "_flush", lambda host: (flush(host), time.sleep(0.2)))
    code = """
        import os
        def judge(item):
            if item["n"] == 1:
                os.write(4, b"\\xff" * 20)
            return "ok"
    """
    assert run(code, echo(), 3) == {0: "ok", 1: "output", 2: "ok"}


def test_asking_without_end_does_not_stop_the_clock_for_ever(run):
    code = """
        async def judge(item, models):
            for _ in range(1000 if item["n"] == 1 else 1):
                await models.ask("judge", "")
            return "ok"
    """
    assert run(code, echo(), 3, max_exchanges=10) == {0: "ok", 1: "over_budget", 2: "ok"}


def test_our_fault_in_an_exchange_is_never_scored(run):
    async def failing(request):
        raise HarnessFault("the provider is down")

    with pytest.raises(HarnessFault, match="provider is down"):
        run("async def judge(item, models): await models.ask('judge', '')", lambda case: failing)


def test_a_candidate_that_asks_for_a_model_is_told_that_there_is_none(bench, tmp_path):
    folder = candidate(tmp_path / "a", "async def judge(item, models): await models.ask('judge', '')")
    [row] = document("harness", "grade", bench, folder, "--public-only")["rows"]
    assert "gives candidates no model" in row["feedback"]["fault_examples"][0]["detail"]
