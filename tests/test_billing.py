"""Every billed token is counted and priced, in the replies that real providers gave."""

import json
import subprocess
import sys

import genai_prices
import pytest
from aiohttp import web

from gateway_client import encode_sdk_request, send_calls, short_backoff  # noqa: F401
from moot_harness.bench.models import Model
from moot_harness.bench.settings import read_settings
from moot_schemas.errors import HarnessFault, Refused
from standin import chat
from support import with_models

pytestmark = pytest.mark.usefixtures("short_backoff")
ANTHROPIC_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@pytest.fixture
def recordings(data):
    recordings = [json.loads(line) for line in (data / "provider-replies/replies.jsonl").read_text().splitlines()]
    assert len(recordings) == 153
    return recordings


def build_model(server, api):
    server.probe = lambda call: web.json_response({"content": []}) if api == "messages" else chat("one")
    return server.model(provider="anthropic" if api == "messages" else "openai", retries=1)


def count_billed_tokens(usage):
    if "total_tokens" in usage:
        return usage["total_tokens"]
    return sum(part.get(name, 0) for part in usage.get("iterations") or [usage] for name in ANTHROPIC_COUNTS)


def get_expected_outcome(body):
    """Return the visible text of `body`, or what the gateway makes of a reply that has none."""
    [choice] = body.get("choices") or [{"message": body, "finish_reason": body["stop_reason"]}]
    content = choice["message"].get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    if content.startswith("<think"):
        content = content.replace("</thinking>", "</think>").partition("</think>")[2].strip()
    if not content and choice["finish_reason"] in ("length", "max_tokens"):
        return "truncated"
    return "retried" if choice["finish_reason"] == "schema_enforcement_failed" else content


def serve_once_each(server, api, recordings):
    """Answer the prompt N with recording N, and a retry with a reply that costs nothing."""
    unsent = dict(enumerate(recordings))

    def build_answer(call):
        if recording := unsent.pop(int(call.prompt.split()[0]), None):
            return web.json_response(recording["body"], status=recording["status"])
        if api == "chat":
            return chat("retried", usage={"prompt_tokens": 0, "completion_tokens": 0})
        usage = {"input_tokens": 0, "output_tokens": 0}
        return web.json_response({"content": [{"type": "text", "text": "retried"}], "usage": usage})

    server.answer = build_answer


@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_every_recorded_reply_is_read_and_its_billed_tokens_add_up(bench, server, recordings, api, is_native):
    replies = [recording for recording in recordings if (recording["api"], recording["status"]) == (api, 200)]
    serve_once_each(server, api, replies)
    requests = [str(index) for index in range(len(replies))]
    if is_native:
        path = "/v1/messages" if api == "messages" else "/v1/chat/completions"
        requests = [encode_sdk_request(path, messages=[{"role": "user", "content": x}], tools=[]) for x in requests]
    result = send_calls(bench, build_model(server, api), *requests)

    billed_counts = [count_billed_tokens(reply["body"]["usage"]) for reply in replies]
    assert result.usage.input_tokens + result.usage.output_tokens == sum(billed_counts)
    for reply, billed_count, outcome, completion in zip(
        replies, billed_counts, result.outcomes, result.completions, strict=True
    ):
        expected = get_expected_outcome(reply["body"])
        assert completion.input_tokens + completion.output_tokens == (0 if expected == "retried" else billed_count)
        if not is_native:
            assert outcome == expected
        elif expected != "retried" and outcome != "truncated":
            assert json.loads(outcome) == reply["body"]


def test_every_recorded_error_is_classified_and_gives_the_providers_reason(bench, server, recordings):
    errors = [recording for recording in recordings if recording["status"] != 200]
    assert len(errors) == 14
    for recording in errors:
        body, api, status = recording["body"], recording["api"], recording["status"]
        reason = body.get("error", body)["message"][:40]
        model = build_model(server, api)
        server.answer = lambda call, body=body, status=status: web.json_response(body, status=status)
        if status == 429:
            serve_once_each(server, api, [recording])
            assert send_calls(bench, model, "0").outcomes == ["retried"]
        elif status in (401, 404) or body.get("type") == "invalid_model":
            server.probe = server.answer
            with pytest.raises(HarnessFault) as fault:
                send_calls(bench, model, "hello")
            assert reason in str(fault.value)
        else:
            result = send_calls(bench, model, "hello")
            assert result.outcomes == ["rejected"] and reason in result.reasons[0]
            assert "Provider returned error" not in reason or "tool_choice" in result.reasons[0]


def test_token_counts_may_be_floats(bench, server):
    server.answer = lambda call: chat("hi", usage={"prompt_tokens": 50.0, "completion_tokens": 5.0})
    assert send_calls(bench, server.model(retries=0), "hello").charged_tokens == 55


@pytest.mark.parametrize(("write_price", "expected_cost"), [({}, 0.000905), ({"cache_write_price": 20}, 0.00128)])
def test_cache_writes_have_their_own_price(bench, server, write_price, expected_cost):
    details = {"cached_tokens": 30, "cache_write_tokens": 50}
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": details}
    server.answer = lambda call: chat("hi", usage=usage)
    model = server.model(input_price=10, cached_price=1, output_price=50, **write_price)
    assert send_calls(bench, model, "hello").usage.cost == pytest.approx(expected_cost)


def test_anthropics_cache_writes_for_an_hour_cost_twice_the_input(bench, server):
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 100}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 40, "ephemeral_1h_input_tokens": 60}
    model = build_model(server, "messages") | {"input_price": 10, "output_price": 50}
    server.answer = lambda call: web.json_response({"content": [{"type": "text", "text": "hi"}], "usage": usage})
    assert send_calls(bench, model, "hello").usage.cost == pytest.approx((40 * 12.5 + 60 * 20) / 1e6)


@pytest.mark.parametrize(
    ("model", "price_id"),
    [
        (Model("openai", "gpt-5.4"), "openai"),
        (Model("anthropic", "claude-sonnet-4-5"), "anthropic"),
        (Model("openai", "gemini-2.5-pro", "https://generativelanguage.googleapis.com/v1beta/openai"), "google"),
    ],
)
@pytest.mark.parametrize("input_tokens", [1000, 300_000])
def test_a_hosted_model_has_the_default_price_of_its_tier(model, price_id, input_tokens):
    usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=100)
    expected = genai_prices.calc_price(usage, model.model, provider_id=price_id).total_price
    assert model.cost(input_tokens, 100) == pytest.approx(float(expected))


def test_the_operators_prices_win():
    assert Model("openai", "gpt-5.4", input_price=1, output_price=2).cost(10**6, 10**6) == 3


@pytest.mark.parametrize(
    ("provider", "name", "base_url"),
    [
        ("openai", "gpt-5.4", "http://127.0.0.1:8000/v1"),
        ("openai", "gpt-5.4", "https://models.example/v1"),
        ("vllm", "gpt-5.4", None),
        ("litellm", "openai/gpt-5.4", "https://models.example/v1"),
        ("litellm", "hosted_vllm/gpt-5.4", None),
    ],
)
def test_a_self_hosted_model_has_no_price_by_its_name(provider, name, base_url):
    assert Model(provider, name, base_url).cost(1000, 100) is None


def test_a_cost_limit_needs_no_prices_for_a_model_with_default_ones(bench):
    read_settings(with_models(bench, {"provider": "openai", "model": "gpt-5.4"}, budget={"run_cost": 1}).settings)
    with pytest.raises(Refused, match="needs `input_price`"):
        read_settings(with_models(bench, {"provider": "openai", "model": "new"}, budget={"run_cost": 1}).settings)


def test_the_price_list_is_not_imported_for_a_server_on_this_machine():
    code = """if True:
        import sys
        from moot_harness.bench.models import Model
        Model("openai", "gpt-5.4", "http://127.0.0.1:8000/v1").cost(1, 1)
        print("genai_prices" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
