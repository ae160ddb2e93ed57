"""The litellm provider, through the real library, against a stand-in for Bedrock's Converse API."""

import importlib.util

import pytest
from aiohttp import web

from gateway_client import send_calls, short_backoff  # noqa: F401
from moot_schemas.errors import HarnessFault

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("litellm"), reason="the litellm extra is not installed"),
    pytest.mark.usefixtures("short_backoff"),
]
MODEL_NAME = "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def build_converse_reply(call):
    message = {"role": "assistant", "content": [{"text": "hi"}]}
    usage = {"inputTokens": 100, "outputTokens": 10, "totalTokens": 160, "cacheWriteInputTokens": 50}
    return web.json_response({"output": {"message": message}, "stopReason": "end_turn", "usage": usage})


@pytest.fixture
def model(server, monkeypatch):
    # With explicit credentials, no AWS library looks for any elsewhere.
    environment = {
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up-for-this-test",
        "AWS_REGION_NAME": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    server.answer = server.probe = build_converse_reply
    return {"provider": "litellm", "model": MODEL_NAME, "base_url": server.url.removesuffix("/v1"), "retries": 1}


def test_bedrock_answers_and_is_billed_at_its_default_prices(bench, server, model, capsys):
    result = send_calls(bench, model, {"max_tokens": 50})
    assert (result.outcomes, server.calls[0].body["inferenceConfig"]) == (["hi"], {"maxTokens": 50})
    assert (result.usage.input_tokens, result.completions[0].cache_write_tokens) == (150, 50)
    assert result.usage.cost > 0 and capsys.readouterr().out == ""


def test_bedrocks_errors_are_classified_like_any_other(bench, server, model):
    def build_answer(call):
        if "long" in call.prompt:
            return web.json_response({"message": "Input is too long for requested model."}, status=400)
        is_first = sum("busy" in earlier.prompt for earlier in server.calls) == 1
        return (
            web.json_response({"message": "Too many requests"}, status=429) if is_first else build_converse_reply(call)
        )

    server.answer = build_answer
    assert send_calls(bench, model, "long", "busy").outcomes == ["too_long", "hi"]


def test_an_effort_that_litellm_cannot_send_is_not_dropped(bench, server, model):
    with pytest.raises(HarnessFault, match="reasoning_effort"):
        send_calls(bench, model | {"model": "bedrock/meta.llama3-8b-instruct-v1:0", "effort": "high"}, "hello")
