"""The adaptation of one entrant's request changes no other entrant's request, and spends nothing outside a budget."""

import asyncio
import json

from gateway_client import encode_sdk_request, send_calls
from moot_harness.bench.settings import read_settings
from moot_harness.models.dialects import CHAT
from moot_harness.models.gateway import Gateway
from moot_harness.models.relay import Relay
from standin import chat, error
from support import with_models

HELLO = [{"role": "user", "content": "hello"}]
UNKNOWN_OPTION = {"messages": HELLO, "temperature": 0.7, "stream_options": {"temperature": 1}}


def reject_stream_options(call):
    for name in call.body.get("stream_options", ()):
        return error(400, f"Unknown parameter: 'stream_options.{name}'.", param=f"stream_options.{name}")
    return "hi"


def test_a_field_name_that_an_error_quotes_does_not_omit_the_operators_temperature(bench, server):
    server.answer = reject_stream_options
    request = encode_sdk_request(**UNKNOWN_OPTION, response_format={"type": "json_object"})
    send_calls(bench, server.model(temperature=0), request, "hello", is_sequential=True)
    assert server.calls[-1].body["temperature"] == 0


def test_an_agents_quirks_are_reused_only_in_its_run(bench, server):
    server.answer = reject_stream_options
    settings = read_settings(with_models(bench, server.model()).settings)

    async def discard_output(*arguments):
        pass

    async def send_all():
        async with Gateway(bench.private) as gateway:
            for run, body in [
                ("a", UNKNOWN_OPTION),
                ("a", UNKNOWN_OPTION),
                ("b", {"messages": HELLO, "temperature": 0}),
            ]:
                relay = Relay(gateway, settings.bound["judge"], settings.agent, run, discard_output)
                await relay.call(CHAT, json.dumps({"model": "m", **body}).encode(), {}, discard_output)

    asyncio.run(send_all())
    assert [call.body.get("temperature") for call in server.calls] == [0.7, None, None, 0]


def test_a_rejected_temperature_is_omitted_only_from_calls_with_that_value(bench, server):
    rejection = "Unsupported value: 'temperature' does not support 2 with this model."
    server.answer = lambda call: error(400, rejection) if call.body.get("temperature") == 2 else "hi"
    requests = [{"prompt": prompt, "temperature": value} for prompt, value in zip("abc", (2, 2, 0), strict=True)]
    send_calls(bench, server.model(), *requests, is_sequential=True)
    assert [call.body.get("temperature") for call in server.calls] == [2, None, None, 0]


def test_a_prefill_that_an_error_quotes_does_not_disable_other_prefills(bench, server):
    def build_answer(call):
        prefill = call.body["messages"][-1]["content"]
        if not call.body.get("continue_final_message"):
            return "A new turn"
        if "</think>" not in prefill:
            return " so."
        message = "continue_final_message is set but the final message does not appear in the chat. "
        return error(400, f"{message}Final message to continue: {prefill}")

    server.answer = build_answer
    requests = [
        {"messages": [*HELLO, {"role": "assistant", "content": text}]} for text in ("unsupported</think>", "It is")
    ]
    assert send_calls(bench, server.model(), *requests, is_sequential=True).outcomes[1] == " so."


def test_a_prompt_with_few_tokens_for_its_size_is_sent_once_to_a_model_with_prices(bench, server):
    server.answer = lambda call: chat("hi", usage={"prompt_tokens": len(call.prompt) // 10, "completion_tokens": 1})
    result = send_calls(bench, server.model(input_price=1, output_price=1), "=" * 20_000)
    assert (result.outcomes, len(server.calls)) == (["hi"], 1)
