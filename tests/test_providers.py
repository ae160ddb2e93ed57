"""How model servers behave, played by a stand-in, and what the gateway makes of each."""

import asyncio
import json
import math
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from moot_harness.bench.settings import read_settings
from moot_harness.models.gateway import Account, Gateway, Tab
from moot_schemas.errors import HarnessFault
from moot_schemas.wire import Faulted
from standin import chat, error
from support import refusal, with_models

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture
def ask(bench, server):
    """One call through a real gateway. Returns its record, with `outcome`: the reply's text or the fault's kind."""

    async def go(request):
        gateway = Gateway(bench.private)
        try:
            sitting = f"run-{time.monotonic_ns()}/x"
            tab = Tab(Account(gateway, read_settings(bench.settings), "run", 1), sitting, sitting, 0, b"")
            try:
                outcome = json.loads(
                    await tab.ask(json.dumps({"role": "judge", "messages": HELLO, **request}).encode())
                )[0]
            except Faulted as fault:
                outcome, ask_once.reason = fault.fault, fault.reason
            [(_, ask_once.completion)] = gateway.record.calls(sitting, 0)
            ask_once.usage = gateway.record.usage(sitting)["judge"]
            return outcome
        finally:
            await gateway.close()

    def ask_once(*answers, model=None, **request):
        with_models(bench, server.model(**model or {}))
        script = iter(answers)
        server.answer = lambda call: next(script)
        return asyncio.run(go(request))

    return ask_once


def test_only_what_was_set_is_sent_and_what_was_sent_is_recorded(ask, server):
    assert ask("hi") == "hi"
    assert server.calls[0].body == {"model": "m", "messages": HELLO, "max_completion_tokens": 25_000}
    assert "Authorization" not in server.calls[0].request.headers
    ask("hi", model={"effort": "high", "top_p": 0.5}, temperature=0, max_tokens=7, stop=["x"])
    sent = {"model": "m", "max_completion_tokens": 7, "reasoning_effort": "high", "temperature": 0, "top_p": 0.5}
    assert server.calls[1].body == {**sent, "stop": ["x"], "messages": HELLO}
    assert (ask.completion.sent, ask.completion.served_as) == ({**sent, "stop": ["x"]}, "served")


def test_the_makers_key_is_not_sent_to_another_address(ask, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-this-test")
    ask("hi"), ask("hi", model={"api_key_env": "OPENAI_API_KEY"})
    assert [call.request.headers.get("Authorization") for call in server.calls] == [
        None,
        "Bearer made-up-for-this-test",
    ]


def test_null_content_a_refusal_and_reasoning_that_uses_the_whole_cap(ask):
    assert ask(chat(None), "hi") == "hi"
    assert ask(chat(None, refusal="I will not.")) == ask(chat("", "content_filter")) == "refused"
    assert ask(chat(None, "length", reasoning="hm")) == ask(chat("<think>hm", "length")) == "truncated"
    assert "`max_tokens`" in ask.reason and ask.usage.output_tokens == 10


@pytest.mark.parametrize(
    "reply",
    [
        lambda: chat("yes", reasoning="hm"),
        lambda: chat("yes", reasoning_content="hm"),
        lambda: chat("<think>hm</think>\nyes"),
        lambda: chat("hm</think>yes"),
    ],
)
def test_thinking_is_recorded_and_kept_out_of_the_text(ask, reply):
    assert (ask(reply()), ask.completion.thinking) == ("yes", "hm")


def test_a_label_missing_from_the_logprobs_is_unknown_not_zero(ask, server):
    top = {" A": math.log(0.5), "A": math.log(0.1), "a": math.log(0.2), "B": math.log(0.1)}
    ask(chat(" A", "length", logprobs=top), labels=["A", "B", "C"])
    assert ask.completion.probabilities == {"A": pytest.approx(0.6), "B": pytest.approx(0.1), "C": None}
    assert [server.calls[0].body[key] for key in ("logprobs", "top_logprobs", "max_completion_tokens")] == [True, 20, 1]
    ask(chat("In", logprobs={"In": -1, "Incor": -2, " correct": -3}), labels=["correct", "incorrect"])
    assert ask.completion.probabilities == pytest.approx({"correct": math.exp(-3), "incorrect": math.exp(-2)})
    assert ask(chat("A"), labels=["A", "B"]) == "rejected" and "no logprobs" in ask.reason


def test_cached_and_reasoning_tokens_are_parts_of_the_totals_and_unknown_is_not_zero(ask):
    prices = {"input_price": 10, "cached_price": 1, "output_price": 100}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}}
    ask(chat("hi", usage=usage | {"completion_tokens_details": {"reasoning_tokens": 8}}), model=prices)
    assert (ask.usage.input_tokens, ask.usage.output_tokens, ask.usage.cost) == (100, 10, pytest.approx(1640e-6))
    ask(chat("hi", usage=None), model=prices)
    assert (ask.usage.calls, ask.usage.input_tokens, ask.usage.cost) == (1, None, None)
    ask("hi")
    assert ask.usage.cost is None


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
def test_passing_failures_are_retried(ask, status):
    assert ask(error(status), "hi") == "hi" and ask.usage.calls == 1


def test_a_dropped_connection_a_stall_and_a_reply_that_is_not_one_are_retried(ask, server):
    async def drop():
        server.calls[-1].request.transport.abort()
        return "lost"

    inside = web.json_response({"error": {"code": 502, "message": "upstream"}})
    assert ask(drop(), asyncio.sleep(20), web.Response(text="<html>"), inside, "hi", model={"timeout": "1s"}) == "hi"
    assert ask(web.json_response({"error": {"code": 400, "message": "bad"}})) == "rejected"


def test_the_servers_advice_on_retrying_is_obeyed(ask, server):
    def waited(**headers):
        assert ask(error(429, headers={name.replace("_", "-"): value for name, value in headers.items()}), "hi") == "hi"
        return server.calls[-1].at - server.calls[-2].at

    assert 0.6 <= waited(retry_after_ms="600", retry_after="30") < 20
    assert waited(retry_after="1") >= 1
    assert waited(retry_after=formatdate(time.time() + 4, usegmt=True)) >= 1
    assert ask(error(400, headers={"x-should-retry": "true"}), "hi") == "hi"
    for answer, message in [
        (error(503, headers={"x-should-retry": "false"}), "HTTP 503"),
        (error(429, headers={"retry-after": "7200"}), "wait of 2h"),
    ]:
        with pytest.raises(HarnessFault, match=message):
            ask(answer, "hi")


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (lambda: [error(429, code="insufficient_quota")], "quota is used up"),
        (lambda: [error(429, type="insufficient_quota")], "quota is used up"),
        (lambda: [error(401)], "Check the key"),
        (lambda: [error(404)], "Check `model` and `base_url`"),
        (lambda: [web.Response(status=307, headers={"Location": "/v1/messages"})], "HTTP 307"),
        (lambda: [error(500), error(500)], "failed 2 times in a row"),
    ],
)
def test_what_is_not_the_candidates_fault_is_never_a_fault_on_the_item(ask, answers, message):
    with pytest.raises(HarnessFault, match=message):
        ask(*answers(), "hi", model={"retries": 1})


def test_a_rejected_request_and_a_long_prompt_are_the_candidates_faults(ask):
    assert ask(error(400, "Unsupported value: 'temperature'")) == "rejected" and "'temperature'" in ask.reason
    assert ask(error(400, "This model's maximum context length is 8192 tokens"), max_tokens=256) == "too_long"
    assert ask(error(429, "Request too large for m: Limit 30000, Requested 40000"), max_tokens=256) == "too_long"
    assert ask("cut in silence", model={"context": 120}, max_tokens=30) == "too_long"


@pytest.mark.parametrize("status", [400, 403])
def test_a_rejection_is_the_candidates_only_if_a_plain_call_still_works(ask, server, status):
    assert ask(error(status, "flagged by moderation")) == "rejected"
    server.probe = lambda call: error(status, "no credit") if server.calls[1:] else "one"
    with pytest.raises(HarnessFault, match="no credit"):
        ask(error(status, "no credit"))


def test_a_server_that_ignores_the_cap_is_sent_its_old_name_too(ask, server):
    server.probe = lambda call: chat("one two", usage={"prompt_tokens": 9, "completion_tokens": 200})
    ask("hi", max_tokens=5)
    assert server.calls[0].body["max_tokens"] == 5


def test_an_echoed_prefill_is_removed(ask):
    assert ask("It is so.", messages=[*HELLO, {"role": "assistant", "content": "It is"}]) == " so."


def message(*content, stop="end_turn"):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 5, "output_tokens": 7}
    return web.json_response({"type": "message", "content": content, "stop_reason": stop, "usage": usage})


def test_anthropic(ask, server, monkeypatch):
    monkeypatch.setenv("KEY", "made-up-for-this-test")
    server.probe = lambda call: message()
    model = {"provider": "anthropic", "effort": "low", "api_key_env": "KEY"}
    thinking = {"type": "thinking", "thinking": "hm", "signature": ""}
    blocks = [thinking, {"type": "text", "text": "a"}, {"type": "redacted_thinking"}, {"type": "text", "text": "b"}]
    assert (
        ask(error(529), message(*blocks), model=model, messages=[{"role": "system", "content": "be fair"}, *HELLO])
        == "ab"
    )
    sent = {
        "model": "m",
        "max_tokens": 25_000,
        "output_config": {"effort": "low"},
        "system": "be fair",
        "messages": HELLO,
    }
    request = server.calls[-1].request
    assert (server.calls[-1].body, request.path) == (sent, "/v1/messages")
    assert (request.headers["x-api-key"], request.headers["anthropic-version"]) == (
        "made-up-for-this-test",
        "2026-10-21",
    )
    assert (ask.usage.input_tokens, ask.completion.cached_tokens, ask.completion.thinking) == (95, 80, "hm")
    assert ask(message(thinking, stop="max_tokens"), model=model) == "truncated"
    assert ask(message(stop="refusal"), model=model) == "refused"
    assert ask(error(400, "This model does not support assistant message prefill."), model=model) == "rejected"
    calls = len(server.calls)
    assert ask(model=model, labels=["A"]) == ask(model=model, temperature=0) == "rejected"
    assert len(server.calls) == calls


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"provider": "anthropic", "temperature": 0}, "the anthropic provider takes no `temperature`"),
        ({"provider": "gemeni"}, "models.judge.provider"),
        ({"model": ""}, "[models.judge]: `model` is missing"),
        ({"concurency": 3}, "Did you mean `concurrency`"),
        ({"api_key_env": "sk-made-up"}, "not the key itself"),
        ({"base_url": "127.0.0.1:1/v1"}, "must be like http://"),
        ({"base_url": "http://127.0.0.1:80a0/v1"}, "Port could not be cast"),
        ({"input_price": 1}, "both `input_price` and `output_price`"),
    ],
)
def test_a_wrong_model_setting_is_named(bench, server, settings, message):
    assert message in refusal("harness", "open", with_models(bench, server.model(**settings)))
