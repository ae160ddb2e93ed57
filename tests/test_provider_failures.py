"""Whose fault a failing call is: an item's if the provider answers others, and otherwise an outage."""

import asyncio
import json
import random
import time
import tracemalloc

import pytest
from aiohttp import web

from gateway_client import encode_sdk_request, send_calls, short_backoff  # noqa: F401
from moot_schemas.errors import HarnessFault
from standin import chat, competent, error, event_stream
from support import call, document, protocol, rows, small_bench, sums, with_models, write_jsonl

pytestmark = pytest.mark.usefixtures("short_backoff")
HELLO = [{"role": "user", "content": "hello"}]


async def send_endless_body(call, delay_seconds=0, chunk=b" " * 2**20):
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(call.request)
    while True:
        await response.write(chunk)
        await asyncio.sleep(delay_seconds)


ITEM_FAILURES = {
    "500": lambda call: error(500),
    "500 that advises no retry": lambda call: error(500, headers={"x-should-retry": "false"}),
    "empty reply": lambda call: chat(""),
    "only thinking": lambda call: chat("<think>hm</think>"),
    "aborted reply": lambda call: chat("VERDICT: cor", "abort"),
    "lone surrogate": lambda call: chat("\ud83d"),
    "endless body": send_endless_body,
}


@pytest.mark.parametrize("failure", ITEM_FAILURES)
def test_a_call_that_keeps_failing_while_others_succeed_is_the_items_fault(bench, server, failure):
    server.answer = lambda call: ITEM_FAILURES[failure](call) if "bad" in call.prompt else "hi"
    result = send_calls(bench, server.model(retries=2, timeout="5s"), "bad", "good")
    assert result.outcomes == ["provider_error", "hi"]


def test_a_call_that_always_times_out_is_the_items_fault(bench, server, monkeypatch):
    monkeypatch.setattr("moot_harness.models.endpoint.SECONDS_PER_FAILURE", 0.1, raising=False)
    server.answer = lambda call: send_endless_body(call, 0.05, b" ") if "bad" in call.prompt else "hi"
    result = send_calls(bench, server.model(timeout="0.5s"), "bad", "good")
    assert result.outcomes == ["provider_error", "hi"]
    assert sum("bad" in call.prompt for call in server.calls) <= 6


def test_a_failing_first_call_does_not_block_the_only_slot(bench, server):
    server.answer = lambda call: error(500) if "bad" in call.prompt else "hi"
    result = send_calls(bench, server.model(concurrency=1, retries=1), "bad", "good")
    assert (result.outcomes, server.most_at_once) == (["provider_error", "hi"], 1)


def test_a_failing_call_is_blamed_when_it_is_all_that_a_resumed_run_has_left(bench, server):
    server.answer = lambda call: error(500) if "bad" in call.prompt else "hi"
    send_calls(bench, server.model(retries=1), "good", run="run-a")
    assert send_calls(bench, server.model(retries=1), None, "bad", run="run-a").outcomes == ["provider_error"]


def test_a_candidate_whose_every_call_provokes_a_500_is_blamed(bench, server):
    server.answer = lambda call: error(500) if "provoke" in call.prompt else "hi"
    items = [f"item {index}" for index in range(40)]
    result = send_calls(bench, server.model(retries=1), *(f"provoke {item}" for item in items), items=items)
    assert result.outcomes == ["provider_error"] * 40


def test_an_items_provider_error_is_not_cached_for_another_run(bench, server):
    server.answer = lambda call: error(500) if "bad" in call.prompt else "hi"
    send_calls(bench, server.model(retries=1), "bad", "good")
    server.answer = lambda call: "repaired"
    assert send_calls(bench, server.model(retries=1), "bad", "good").outcomes == ["repaired", "hi"]


@pytest.mark.parametrize("failure", ["500", "empty reply", "aborted reply"])
@pytest.mark.parametrize("answered_count", [0, 3])
def test_a_server_that_answers_only_the_probe_is_an_outage(bench, server, failure, answered_count):
    server.answer = lambda call: "hi" if len(server.calls) <= answered_count else ITEM_FAILURES[failure](call)
    prompts = [f"item {index}" for index in range(6)]
    with pytest.raises(HarnessFault, match="times in a row"):
        send_calls(bench, server.model(retries=1), *prompts, run="run-a")
    server.answer = lambda call: "hi"
    assert send_calls(bench, server.model(retries=1), *prompts, run="run-a").outcomes == ["hi"] * 6


@pytest.mark.parametrize("failure_rate", [0.3, 0.5, 0.8])
def test_random_failures_are_never_an_items_fault(bench, server, failure_rate):
    generator = random.Random(0)
    server.answer = lambda call: error(500) if generator.random() < failure_rate else "hi"
    outcomes = []
    for case in range(20):
        try:
            outcomes += send_calls(bench, server.model(retries=0), f"item {case}").outcomes
        except HarnessFault:
            outcomes.append("pending")
    assert "hi" in outcomes and set(outcomes) <= {"hi", "pending"}


@pytest.mark.parametrize("finish_reason", ["abort", "insufficient_system_resource"])
def test_an_aborted_reply_is_retried_and_billed(bench, server, finish_reason):
    server.answer = lambda call: "whole" if server.calls[1:] else chat("fragm", finish_reason)
    result = send_calls(bench, server.model(), "hello")
    assert (result.outcomes, result.usage.output_tokens) == (["whole"], 20)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("content", "finish_reason"), [("", "stop"), ("fragm", "abort")])
def test_an_empty_or_aborted_native_reply_is_retried(bench, server, stream, content, finish_reason):
    def build_answer(call):
        text, reason = ("whole", "stop") if server.calls[1:] else (content, finish_reason)
        chunk = {"choices": [{"delta": {"content": text}, "finish_reason": reason}]}
        return event_stream(chunk) if stream else chat(text, reason)

    server.answer = build_answer
    request = encode_sdk_request(messages=HELLO, stream=stream, response_format={"type": "json_object"})
    assert "whole" in send_calls(bench, server.model(), request).outcomes[0]


def test_discarded_replies_count_against_the_run_only_if_the_item_is_blamed(bench, server):
    server.answer = lambda call: chat("") if "bad" in call.prompt or len(server.calls) < 3 else "hi"
    recovered = send_calls(bench, server.model(), "good")
    assert (recovered.charged_tokens, recovered.usage.output_tokens) == (110, 30)
    server.calls.clear()
    blamed = send_calls(bench, server.model(), "bad", items=["item"])
    assert blamed.outcomes == ["provider_error"]
    assert blamed.charged_tokens == blamed.usage.input_tokens + blamed.usage.output_tokens == 110 * len(server.calls)


def test_a_reply_that_is_cut_inside_thinking_is_billed_and_not_cached(bench, server):
    server.answer = lambda call: chat("<think>hm", "length")
    result = send_calls(bench, server.model(), "hello")
    assert (result.outcomes, result.usage.output_tokens) == (["truncated"], 10)
    server.answer = lambda call: "hi"
    assert send_calls(bench, server.model(), "hello").outcomes == ["hi"]


def test_a_cut_reply_without_tags_is_thinking_if_the_template_opens_it(bench, server):
    server.probe = lambda call: "hm</think>one, two, three"
    server.answer = lambda call: chat("VERDICT: a, or", "length")
    assert send_calls(bench, server.model(), "hello").outcomes == ["truncated"]


def test_a_600_mb_reply_is_refused_without_being_held(bench, server):
    async def send_large_body(call):
        response = web.StreamResponse()
        await response.prepare(call.request)
        for _ in range(600):
            await response.write(b" " * 2**20)
        return response

    server.answer = lambda call: "hi" if server.calls[1:] else send_large_body(call)
    tracemalloc.start()
    try:
        assert send_calls(bench, server.model(), "hello").outcomes == ["hi"]
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


def test_throttling_without_retry_after_outlasts_the_retries(bench, server):
    server.answer = lambda call: error(429) if time.monotonic() < server.calls[0].at + 1.5 else "hi"
    assert send_calls(bench, server.model(), "a", "b").outcomes == ["hi", "hi"]


def test_throttling_that_never_ends_is_an_outage(bench, server, monkeypatch):
    monkeypatch.setattr("moot_harness.models.endpoint.THROTTLE_SECONDS_PER_RETRY", 0.1, raising=False)
    server.answer = lambda call: error(429)
    with pytest.raises(HarnessFault, match="HTTP 429"):
        send_calls(bench, server.model(retries=2), "a", "b")


def test_a_row_with_one_failing_item_is_official_and_reproduces(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(retries=1))
    server.answer = lambda call: error(500) if "What is 2 " in call.prompt else competent(call)
    [row] = document("harness", "grade", bench, protocol("a", "answer-only"))["rows"]
    assert (row["status"], row["runs"][0]["faults"]) == ("official", {"provider_error": 1})
    call_count = len(server.calls)
    call("harness", "reproduce", bench, row["id"])
    assert len(server.calls) == call_count


def test_judge_writes_its_verdicts_although_one_item_keeps_failing(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(retries=1))
    server.answer = lambda call: error(500) if "What is 501 " in call.prompt else competent(call)
    items = [{"question": item["question"], "answer": item["answer"]} for item in sums(500, 3)]
    call("harness", "judge", bench, protocol("a", "answer-only"), write_jsonl(tmp_path / "new.jsonl", items))
    verdicts = map(json.loads, (tmp_path / "new-a/verdicts.jsonl").read_text().splitlines())
    assert [verdict["fault"] for verdict in verdicts] == [None, "provider_error", None]


def test_a_row_is_pending_while_replies_are_empty_and_right_after_the_repair(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(retries=1))
    # After two calls, every reply but the probe's is empty.
    server.answer = lambda call: competent(call) if len(server.calls) <= 2 else ""
    assert "its reply was empty" in call("harness", "grade", bench, protocol("a", "answer-only"), expect=3).stderr
    assert [row["status"] for row in rows(bench)] == ["pending"]
    server.answer = competent
    [row] = document("harness", "resume", bench)["rows"]
    assert (row["status"], row["score"]) == ("official", 1)
