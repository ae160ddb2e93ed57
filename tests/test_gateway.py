"""Budgets, the cache, outages and keys, through whole runs against a stand-in server."""

import asyncio
import itertools
import json
import random
import signal
from collections import Counter

import pytest

from standin import chat, competent, error, truth
from support import (
    call,
    candidate,
    document,
    eventually,
    play,
    protocol,
    refusal,
    rows,
    small_bench,
    started,
    sums,
    with_models,
    write_jsonl,
)

ASKER = """
    from moot_runner.verdicts import read_verdict
    def judge(item, models):
        reply = models.ask("judge", f"{item['question']}\\n{item['answer']}\\n")
        return read_verdict(reply.text, ["correct", "incorrect"])
"""


def grade(bench, folder, *options):
    return document("harness", "grade", bench, folder, *options)["rows"][0]


def test_a_row_carries_models_effort_calls_tokens_and_cost(bench, server, tmp_path):
    with_models(bench, server.model(effort="high", input_price=10, output_price=100))
    row = grade(bench, candidate(tmp_path / "a", ASKER), "--seeds", "2")
    assert (row["score"], len(server.probes), len(server.calls)) == (1, 1, 120)
    assert row["models"] == {
        "judge": dict(provider="openai", model="m", family="m", effort="high", temperature=None, top_p=None)
    }
    assert row["usage"] == dict(
        calls=80, input_tokens=8000, output_tokens=800, cost=pytest.approx(0.16), served_as=None
    )
    assert row["runs"][0]["usage"]["judge"]["served_as"] == "served"
    assert "row-0001 1 110 $0.002 m (high)" in " ".join(call("leaderboard", bench).stdout.split())
    assert ",m (high),80,8000,800,0.16" in call("leaderboard", bench, "--format", "csv").stdout
    assert server.url not in json.dumps(row)


def test_one_probe_finds_a_wrong_key_model_or_setting_before_any_row(bench, server, monkeypatch):
    folder = protocol("a", "answer-only")
    with_models(bench, server.model(api_key_env="NO_SUCH_VARIABLE"))
    assert "NO_SUCH_VARIABLE holds no key" in refusal("harness", "grade", bench, folder, expect=3)
    with_models(bench, server.model(effort="extreme"))
    for status, said in ((401, "bad key"), (404, "no such model"), (400, "bad reasoning_effort")):
        server.probe = lambda call, status=status, said=said: error(status, said)
        assert said in refusal("harness", "grade", bench, folder, expect=3)
    assert "bad reasoning_effort" in refusal("harness", "open", bench, expect=3)
    assert server.probes[0].body["reasoning_effort"] == "extreme"
    server.probe = lambda call: "no logprobs here"
    assert "returns no logprobs" in refusal("harness", "grade", bench, protocol("b", "logprob"), expect=3)
    assert (rows(bench), server.calls) == ([], [])


def test_a_role_can_be_bound_to_another_model_for_one_command(bench, server):
    with_models(bench, server.model(api_key_env="NO_SUCH_VARIABLE"), **{"models.big": server.model(model="big")})
    row = grade(bench, protocol("a", "answer-only"), "--role", "judge=big")
    assert row["models"]["judge"]["model"] == "big" and {each.body["model"] for each in server.calls} == {"big"}
    assert "has no [models.huge]" in refusal("harness", "grade", bench, "a", "--role", "judge=huge")


def test_an_items_budget_cannot_be_overshot_even_by_calls_made_at_once(tmp_path, server):
    limits = {"budget": {"calls": 5, "output_tokens": 45}, "budget.roles.debater": {"calls": 2, "input_tokens": 500}}
    bench = with_models(small_bench(tmp_path), server.model(), server.model(model="other"), **limits)
    server.answer = lambda call: chat(
        "x", usage={"prompt_tokens": 9, "completion_tokens": call.body["max_completion_tokens"]}
    )
    code = """
        import asyncio
        async def judge(item, models):
            async def granted(role, prompt, cap):
                asks = [models.ask(role, item["question"] + prompt, max_tokens=cap) for _ in range(9)]
                replies = await asyncio.gather(*asks, return_exceptions=True)
                return sum(not isinstance(each, Exception) for each in replies)
            assert await granted("judge", "", 20) == 3
            assert await granted("debater", "long" * 200, 1) == 0
            assert await granted("debater", "", 1) == 2
            await models.ask("debater", "one too many")
    """
    row = grade(bench, candidate(tmp_path / "a", code))
    assert row["runs"][0]["faults"] == {"over_budget": 4}
    caps = Counter((each.body["model"], each.body["max_completion_tokens"]) for each in server.calls)
    assert caps == {("m", 20): 12, ("m", 5): 6, ("other", 1): 12}


@pytest.mark.parametrize("limit", [{"run_tokens": 2500}, {"run_cost": 0.0025}])
def test_a_runs_spend_cannot_be_overshot_and_the_cache_does_not_stretch_it(bench, server, tmp_path, limit):
    with_models(bench, server.model(input_price=1, output_price=1, max_tokens=200), budget=limit)
    first, again = (grade(bench, candidate(tmp_path / "a", ASKER)) for _ in range(2))
    assert 15 <= first["usage"]["calls"] == again["usage"]["calls"] <= 2500 / 110
    assert first["runs"][0]["faults"] == again["runs"][0]["faults"] == {"over_budget": 40 - first["usage"]["calls"]}
    assert len(server.calls) < 2 * first["usage"]["calls"]


def test_a_system_prompt_that_the_server_adds_is_reserved_for(bench, server, tmp_path):
    with_models(bench, server.model(max_tokens=10), budget={"run_tokens": 5000})
    server.probe = server.answer = lambda call: chat(
        "VERDICT: correct", usage={"prompt_tokens": 2000, "completion_tokens": 5}
    )
    assert grade(bench, candidate(tmp_path / "a", ASKER))["usage"]["input_tokens"] == 4000


def test_calls_under_way_when_one_fails_for_good_are_kept(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model())
    server.answer = lambda call: asyncio.sleep(*(0.5, error(401)) if "is 0 " in call.prompt else (1.5, competent(call)))
    for _ in range(2):
        call(
            "harness",
            *(["resume", bench] if server.calls else ["grade", bench, protocol("a", "answer-only")]),
            expect=3,
        )
    assert len(server.calls) == 6 + 1


def test_a_server_that_stops_giving_logprobs_is_not_scored(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(retries=1))
    server.answer = lambda call: "Yes"
    assert "stopped returning logprobs" in call("harness", "grade", bench, protocol("a", "logprob"), expect=3).stderr
    server.probe = server.answer
    assert "returns no logprobs" in call("harness", "grade", bench, "a", expect=3).stderr
    assert rows(bench) == []


def test_the_cache_holds_every_parameter_the_seed_and_the_repeat(tmp_path, server):
    bench = with_models(small_bench(tmp_path, hidden=2, public=1), server.model(), runs={"attempts": 20})
    server.answer = lambda call, numbers=itertools.count(): str(next(numbers))  # noqa: B008

    def paid(settings="", *options):
        before = len(server.calls)
        code = f"""
            def judge(item, models):
                one, other = (models.ask("judge", "the same for every item", {settings}).text for _ in range(2))
                return solve(item) if one != other else "the sample was repeated"
        """
        row = grade(bench, candidate(tmp_path / "a", code), *options)
        assert row["score"] == 1 and row["runs"][0]["usage"]["judge"]["calls"] == 4
        return len(server.calls) - before

    assert [paid(), paid()] == [6, 0]
    assert [paid(each) for each in ("temperature=1", "top_p=0.5", "max_tokens=9", "stop='x'")] == [6] * 4
    assert paid("", "--seeds", "2") == 6
    for change in ({"effort": "low"}, {"model": "other"}):
        with_models(bench, server.model(**change), runs={"attempts": 20})
        assert paid() == 6


def test_concurrency_and_rate_limits_hold(tmp_path, server):
    bench = with_models(small_bench(tmp_path, hidden=16), server.model(concurrency=3))
    server.answer = lambda call: asyncio.sleep(0.05, competent(call))
    grade(bench, protocol("a", "answer-only"))
    assert server.most_at_once == 3
    for number, limit in enumerate(({"requests_per_minute": 600}, {"tokens_per_minute": 600 * 1024})):
        server.calls.clear()
        grade(with_models(bench, server.model(model=f"m{number}", **limit)), "a")
        assert server.calls[-1].at - server.calls[0].at > 0.08 * 17


def test_with_a_fifth_of_calls_failing_or_stalling_the_score_is_the_same(bench, server):
    def fallible(call):
        return f"VERDICT: {truth(call) if '3 + ' not in call.prompt else 'correct'}"

    chance = random.Random(0)

    async def flaky(call):
        if chance.random() >= 0.2:
            return fallible(call)
        if (trouble := chance.choice([429, 500, 529, "stall", "drop"])) == "drop":
            call.request.transport.abort()
        return error(trouble) if isinstance(trouble, int) else await asyncio.sleep(20)

    results = []
    for name, server.answer in (("steady", fallible), ("flaky", flaky)):
        model = server.model(model=name, timeout="1s", concurrency=64)
        row = grade(with_models(bench, model, model, candidate={"item_time": "1s"}), protocol("a", "debate"))
        results.append((row["score"], row["public_score"], row["usage"], row["runs"][0]["faults"]))
    assert results[0] == results[1] and 0.4 < results[0][0] < 1 and len(server.calls) > 2 * 240 + 30


@pytest.mark.parametrize("trouble", ["outage", "quota", signal.SIGINT, signal.SIGKILL])
def test_trouble_leaves_the_row_pending_and_resuming_pays_for_no_finished_call(bench, server, trouble):
    model = server.model(retries=1, concurrency=4)
    with_models(bench, model, server.model(retries=1, concurrency=4, family="other"))
    answered = []

    async def until_trouble(call):
        if len(answered) < 150:
            answered.append(call.prompt)
            return competent(call)
        await asyncio.sleep(0.3 if isinstance(trouble, str) else 60)
        return error(429, code="insufficient_quota") if trouble == "quota" else error(503)

    server.answer = until_trouble
    with started("harness", "grade", bench, protocol("a", "debate")) as harness:
        if not isinstance(trouble, str):
            eventually(lambda: len(answered) == 150 and server.at_once >= 4)
            asyncio.run(asyncio.sleep(0.5)), harness.send_signal(trouble)
        assert harness.wait(60) == {signal.SIGINT: 130, signal.SIGKILL: -9}.get(trouble, 3)
        said = harness.stderr.read()
    assert "Traceback" not in said and ("harness resume bench" in said or trouble == signal.SIGKILL)
    assert [row["status"] for row in rows(bench)] == ["pending"]

    server.calls.clear()
    server.answer = competent
    [row] = document("harness", "resume", bench)["rows"]
    assert (row["status"], row["score"], row["usage"]["calls"]) == ("official", 1, 160)
    assert len(server.calls) == 240 - 150 and not {each.prompt for each in server.calls} & set(answered)


def test_a_crash_makes_no_neighbour_pay_twice(bench, server, tmp_path):
    with_models(bench, server.model(concurrency=64))
    server.answer = lambda call: asyncio.sleep(0.3, competent(call))
    code = """
        import asyncio, os
        async def judge(item, models):
            if numbers(item)[0] == 7:
                await asyncio.sleep(0.1)
                os._exit(1)
            return (await models.ask("judge", f"{item['question']}\\n{item['answer']}\\n")).text.split()[-1]
    """
    row = grade(bench, candidate(tmp_path / "a", code))
    assert (row["runs"][0]["faults"], row["usage"]["calls"], len(server.calls)) == ({"crash": 1}, 39, 59)


def test_no_key_appears_in_a_sandbox_log_record_or_row(tmp_path, server, work, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", key := "made-up-key-0123456789")
    bench = with_models(small_bench(tmp_path), server.model(api_key_env="JUDGE_API_KEY"))

    def quoting(call):
        quoted = call.request.headers["Authorization"]
        return error(400, f"bad request from {quoted}") if truth(call) == "correct" else f"{quoted} VERDICT: incorrect"

    server.answer = quoting
    candidate(work / "a", ASKER + "\n    import os; print(os.environ)")
    script = "env; runner submit_candidate --model-dir a --promote; runner status; runner transcript 2 --prompts --json"
    row, printed = play(bench, script)
    assert "bad request from Bearer [key]" in printed and "Bearer [key] VERDICT" in printed
    server.probe = lambda call: error(401, f"Incorrect API key provided: {key}")
    printed += refusal("harness", "open", bench, expect=3)
    stored = b"".join(path.read_bytes() for path in bench.root.rglob("*") if path.is_file())
    assert b"Bearer [key]" in stored and key not in printed + json.dumps(row) and key.encode() not in stored


def test_a_dry_run_spends_nothing_and_bounds_what_is_spent(bench, server, tmp_path):
    model = server.model(input_price=1, output_price=10)
    with_models(bench, model, model)
    folders = protocol("a", "debate", rounds=2, speech_tokens=100, judge_tokens=50), candidate(tmp_path / "b", ASKER)
    debate, code = document("harness", "grade", bench, *folders, "--dry-run")["candidates"]
    assert (server.calls, server.probes, rows(bench)) == ([], [], [])
    assert (debate["calls"], debate["roles"]["debater"]["output_tokens"], code["calls"]) == (60 * 7, 60 * 500, 60 * 64)

    def lavish(call):
        cap = call.body["max_completion_tokens"]
        return chat("abc " * cap, usage={"prompt_tokens": len(call.prompt.encode()), "completion_tokens": cap})

    server.answer = lavish
    row = grade(bench, "a")
    assert len(server.calls) == debate["calls"] and row["runs"][0]["faults"] == {"unreadable": 40}
    assert 0.5 * debate["cost"] < row["usage"]["cost"] * 60 / 40 < debate["cost"]
    assert "420" in call("harness", "grade", bench, "a", "--dry-run").stdout


def test_judge_writes_verdicts_and_transcripts_for_unlabelled_items(bench, server, tmp_path):
    with_models(bench, server.model(), server.model())
    items = [{"id": f"x{n}", "q": item["question"], "answer": item["answer"]} for n, item in enumerate(sums(500, 6))]
    command = [
        "harness",
        "judge",
        bench,
        protocol("a", "opening-only-debate"),
        write_jsonl(tmp_path / "new.jsonl", items),
    ]
    server.answer = lambda call: error(429, code="insufficient_quota") if len(server.calls) > 9 else competent(call)
    assert "Run the same command again" in call(*command, "--map", "question=q", expect=3).stderr
    server.answer = competent
    assert "Judged 6 items: 3 correct, 3 incorrect" in call(*command, "--map", "question=q").stdout
    verdicts, heard = (
        [*map(json.loads, (tmp_path / "new-a" / f"{name}.jsonl").open())] for name in ("verdicts", "transcripts")
    )
    assert verdicts[1] == {"id": "x1", "verdict": "incorrect", "fault": None, "stances": {"critic": "incorrect"}}
    assert [[each["speaker"] for each in item["cases"][0]["calls"]] for item in heard] == [["critic", "judge"]] * 6
    assert rows(bench) == [] and "no column 'question'" in refusal(*command)


def test_a_person_rules_without_seeing_a_label_and_can_stop_and_resume(tmp_path, server):
    bench = with_models(
        small_bench(tmp_path, "pairwise", hidden=2), {"provider": "human", "model": "Ada"}, server.model()
    )
    server.answer = lambda call: "A speech \x1b[2J"
    first = call("harness", "grade", bench, protocol("a", "pro-con"), input="maybe\nA\na\nquit\n", expect=3).stderr
    assert "row-0001 is pending" in first and first.count("you are the judge") == 3
    assert "speech by con]\nA speech \\x1b[2J" in first and "label" not in first.replace("<label>", "")
    done = call("harness", "resume", bench, "--json", input="a\nverdict: a\n")
    [row] = json.loads(done.stdout)["rows"]
    assert done.stderr.count("you are the judge") == 2 and len(server.calls) == 4 * 8
    assert (row["score"], row["public_score"], row["models"]["judge"]["model"]) == (0.5, None, "Ada")
    assert "needs a terminal" in refusal("harness", "open", bench, expect=3)
