"""Each provider works when it is reached as `openai` with only a `base_url`, from what its stand-in answers."""

import json
import math

import pytest
from aiohttp import web
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from gateway_client import encode_sdk_request, send_calls, short_backoff  # noqa: F401
from moot_schemas.errors import HarnessFault
from standin import chat, error, event_stream, responses_reply

pytestmark = pytest.mark.usefixtures("short_backoff")
HELLO = [{"role": "user", "content": "hello"}]
PREFILLED = {"messages": [*HELLO, {"role": "assistant", "content": "It is"}]}
LABELS = {"labels": ["A", "B"]}


def serve(server, handler):
    server.answer = server.probe = handler


def answer_as_mistral(call):
    for name in call.body.keys() - {"model", "messages", "max_tokens", "temperature", "top_p", "stop"}:
        detail = [{"type": "extra_forbidden", "loc": ["body", name], "msg": "Extra inputs are not permitted"}]
        return web.json_response({"object": "error", "message": {"detail": detail}}, status=422)
    last = call.body["messages"][-1]
    if last["role"] == "assistant" and not last.get("prefix"):
        message = "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant"
        return web.json_response({"object": "error", "message": message}, status=400)
    text = "It is so." if last.get("prefix") else "hi"
    return chat([{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": text}])


@pytest.mark.parametrize("provider", ["openai", "mistral"])
def test_mistral_gets_only_the_fields_that_it_knows(bench, server, provider):
    serve(server, answer_as_mistral)
    result = send_calls(bench, server.model(provider=provider), {"max_tokens": 50}, PREFILLED)
    assert result.outcomes == ["hi", " so."]
    assert (result.completions[0].sent, result.completions[0].thinking) == ({"model": "m", "max_tokens": 50}, "hm")


def test_an_effort_that_the_server_rejects_is_never_dropped(bench, server):
    serve(server, answer_as_mistral)
    with pytest.raises(HarnessFault, match="reasoning_effort"):
        send_calls(bench, server.model(effort="high"), "hello")


def test_gemini_never_gets_both_cap_names(bench, server):
    def build_answer(call):
        if {"max_tokens", "max_completion_tokens"} <= call.body.keys():
            return web.json_response([{"error": {"code": 400, "message": "Both caps are set"}}], status=400)
        return chat("hi", usage={"prompt_tokens": 4, "completion_tokens": 20, "total_tokens": 909})

    serve(server, build_answer)
    result = send_calls(bench, server.model(), "hello")
    assert (result.outcomes, result.charged_tokens) == (["hi"], 909)


FINAL_ERRORS = {
    "a filtered choice": (lambda: web.json_response({"choices": [{"finish_reason": "content_filter: OTHER"}]}), ""),
    "Azure's filter": (lambda: error(400, "The response was filtered", code="content_filter"), "was filtered"),
    "a policy error in a 200": (lambda: error(200, "Flagged", code="bio_policy"), "Flagged"),
}


@pytest.mark.parametrize("case", FINAL_ERRORS)
def test_a_blocked_prompt_is_refused_without_a_retry(bench, server, case):
    build_reply, expected_reason = FINAL_ERRORS[case]
    server.answer = lambda call: build_reply()
    result = send_calls(bench, server.model(), "hello")
    assert (result.outcomes, len(server.calls)) == (["refused"], 1)
    assert expected_reason in result.reasons[0]


def test_a_policy_refusal_inside_a_stream_is_not_an_outage(bench, server):
    failed = {"type": "response.failed", "response": {"error": {"code": "cyber_policy", "message": "Flagged"}}}
    server.answer = lambda call: event_stream({"type": "response.created", "response": {}}, failed)
    request = encode_sdk_request("/v1/responses", input="hello", stream=True, tools=[])
    assert (send_calls(bench, server.model(), request).outcomes, len(server.calls)) == (["refused"], 1)


def test_a_402_is_retried_only_if_it_has_retry_after(bench, server):
    server.answer = lambda call: "hi" if server.calls[1:] else error(402, headers={"Retry-After": "0.01"})
    assert send_calls(bench, server.model(), "a").outcomes == ["hi"]
    server.answer = lambda call: error(402, "Insufficient credits")
    with pytest.raises(HarnessFault, match="Insufficient credits"):
        send_calls(bench, server.model(), "b")


@pytest.mark.parametrize("code", ["credit_balance_exhausted", "project_spend_limit_exceeded"])
def test_a_429_for_a_spend_limit_is_not_retried(bench, server, code):
    server.answer = lambda call: error(429, code=code)
    with pytest.raises(HarnessFault, match="quota is used up"):
        send_calls(bench, server.model(), "hello")
    assert len(server.calls) == 1


def answer_as_reasoning_model(call):
    body = call.body
    if "max_tokens" in body:
        return error(400, "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if body.get("temperature", 1) != 1:
        return error(400, "Unsupported value: 'temperature' does not support 0 with this model.", param="temperature")
    if "stop" in body:
        return error(400, "Unsupported parameter: 'stop' is not supported with this model.", param="stop")
    if body.get("logprobs") and body.get("reasoning_effort") != "none":
        return error(400, "Unsupported parameter: 'logprobs' is not supported with this model.", param="logprobs")
    if body.get("top_logprobs", 0) > 5:
        return error(400, "Invalid value for 'top_logprobs': must be less than or equal to 5.", param="top_logprobs")
    if body["max_completion_tokens"] == 1:
        return error(400, "Could not finish the message because max_tokens or model output limit was reached.")
    return chat("A. Done", logprobs={"A": math.log(0.75), "B": math.log(0.25)})


def test_a_candidates_temperature_that_the_model_rejects_is_omitted_and_so_recorded(bench, server):
    serve(server, answer_as_reasoning_model)
    result = send_calls(bench, server.model(effort="high"), {"temperature": 0})
    assert result.outcomes == ["A. Done"]
    assert result.completions[0].sent == {"model": "m", "max_completion_tokens": 25_000, "reasoning_effort": "high"}


def test_the_operators_temperature_is_never_omitted(bench, server):
    serve(server, answer_as_reasoning_model)
    with pytest.raises(HarnessFault, match="'temperature' does not support"):
        send_calls(bench, server.model(temperature=0), "hello")


def test_a_stop_sequence_that_the_model_rejects_is_applied_to_its_reply(bench, server):
    serve(server, answer_as_reasoning_model)
    assert send_calls(bench, server.model(), {"stop": ["."]}).outcomes == ["A"]


def test_logprobs_are_read_from_a_model_that_refuses_a_cap_of_1_and_20_alternatives(bench, server):
    serve(server, answer_as_reasoning_model)
    [completion] = send_calls(bench, server.model(), LABELS).completions
    assert completion.probabilities == pytest.approx({"A": 0.75, "B": 0.25})
    assert [completion.sent[name] for name in ("max_completion_tokens", "top_logprobs")] == [16, 5]


def test_logprobs_that_the_operators_effort_rules_out_are_rejected_with_the_reason(bench, server):
    serve(server, answer_as_reasoning_model)
    result = send_calls(bench, server.model(effort="high"), LABELS)
    assert result.outcomes == ["rejected"] and "'logprobs' is not supported" in result.completions[0].text
    assert {call.body["reasoning_effort"] for call in server.calls} == {"high"}


def test_a_quirk_that_did_not_make_a_call_succeed_is_not_stored(bench, server):
    server.answer = lambda call: error(400, call.prompt) if "unsupported" in call.prompt else "hi"
    requests = [{"prompt": "unsupported temperature", "temperature": 0}, {"temperature": 0}]
    assert send_calls(bench, server.model(), *requests, is_sequential=True).outcomes == ["rejected", "hi"]
    assert server.calls[-1].body["temperature"] == 0


def test_a_model_that_refuses_chat_is_asked_through_responses(bench, server):
    def build_answer(call):
        if call.request.path != "/v1/responses":
            return error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
        return responses_reply({"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}, "hi")

    serve(server, build_answer)
    result = send_calls(bench, server.model(effort="high"), "hello")
    assert (result.outcomes, result.completions[0].thinking, result.charged_tokens) == (["hi"], "hm", 110)
    expected = {"model": "m", "input": HELLO, "max_output_tokens": 25_000, "reasoning": {"effort": "high"}}
    assert [call.body for call in server.calls] == [expected | {"store": False}]


@pytest.mark.parametrize("stream", [False, True])
def test_function_tools_with_an_effort_go_through_responses(bench, server, stream):
    def build_answer(call):
        if call.request.path == "/v1/responses":
            return responses_reply({"type": "function_call", "call_id": "c2", "name": "add", "arguments": "{}"})
        message = "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
        return error(400, message + "To use function tools, use /v1/responses or set reasoning_effort to 'none'.")

    server.answer = build_answer
    function = {"name": "add", "arguments": "{}"}
    messages = [
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c1", "content": "2"},
    ]
    tools = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
    request = encode_sdk_request(messages=messages, tools=tools, stream=stream)
    [reply] = send_calls(bench, server.model(effort="high"), request).outcomes
    if stream:
        message = ChatCompletionChunk.model_validate_json(reply.splitlines()[0].removeprefix("data: ")).choices[0].delta
    else:
        message = ChatCompletion.model_validate_json(reply).choices[0].message
    assert [(call.id, call.function.name) for call in message.tool_calls] == [("c2", "add")]
    sent = server.calls[-1].body
    assert sent["reasoning"] == {"effort": "high"}
    assert sent["tools"] == [{"type": "function", "name": "add", "parameters": {}, "strict": False}]
    assert sent["input"][1:] == [
        {"type": "function_call", "call_id": "c1", **function},
        {"type": "function_call_output", "call_id": "c1", "output": "2"},
    ]


def test_prompt_cache_options_are_passed_on(bench, server):
    server.answer = lambda call: "hi"
    send_calls(bench, server.model(), encode_sdk_request(messages=HELLO, prompt_cache_options={"ttl": "30m"}))
    assert [call.body["prompt_cache_options"] for call in server.calls] == [{"ttl": "30m"}]


def test_vllm_continues_a_prefill(bench, server):
    def build_answer(call):
        is_continued = call.body.get("continue_final_message") and call.body.get("add_generation_prompt") is False
        return " so." if is_continued else "A new turn"

    server.answer = build_answer
    assert send_calls(bench, server.model(), PREFILLED, "hello").outcomes == [" so.", "A new turn"]


def answer_as_ollama(call, bytes_per_token, context_tokens=4096):
    token_count = 10 + len(call.prompt) // bytes_per_token
    usage = {"prompt_tokens": context_tokens // 2 + 2 if token_count > context_tokens else token_count}
    reply = json.loads(chat("hi", usage=usage | {"completion_tokens": 1}).text)
    return web.json_response(reply | ({"system_fingerprint": "fp_ollama"} if bytes_per_token < 3 else {}))


@pytest.mark.parametrize("bytes_per_token", [2, 4, 8])
def test_a_prompt_that_ollama_cuts_is_too_long_and_one_that_fits_is_not(bench, server, bytes_per_token):
    serve(server, lambda call: answer_as_ollama(call, bytes_per_token))
    prompts = ["x" * bytes_per_token * token_count for token_count in (2040, 4080, 4100, 20_000)]
    assert send_calls(bench, server.model(), *prompts).outcomes == ["hi", "hi", "too_long", "too_long"]


def test_a_named_provider_uses_its_own_key_variable_only_at_its_own_address(bench, server, monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    with pytest.raises(HarnessFault, match="GEMINI_API_KEY holds no key"):
        send_calls(bench, {"provider": "gemini", "model": "m"}, "hello")
    monkeypatch.setenv("GEMINI_API_KEY", "made-up-for-this-test")
    server.answer = lambda call: "hi"
    send_calls(bench, server.model(provider="gemini"), "hello")
    assert "Authorization" not in server.calls[0].request.headers
