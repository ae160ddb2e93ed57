"""The cap of a call that sets none suits a reasoning model, and breaks no server or budget that is smaller."""

import json
import sqlite3
from contextlib import closing, suppress

import pytest

from gateway_client import send_calls
from moot_harness.bench.settings import read_settings
from moot_harness.models.asking import ask_each
from moot_harness.models.gateway import Gateway
from moot_harness.progress import quietly
from moot_harness.together import blocking
from moot_schemas.errors import HarnessFault
from moot_schemas.wire import Faulted
from standin import chat, error
from support import with_models


def get_cap(call):
    return call.body.get("max_completion_tokens") or call.body.get("max_tokens")


def think_then_answer(call, token_count=1500):
    cap = get_cap(call)
    if cap < token_count:
        return chat(None, "length", {"prompt_tokens": 100, "completion_tokens": cap}, reasoning="hm")
    return chat("hi", usage={"prompt_tokens": 100, "completion_tokens": token_count})


def test_a_reasoning_model_answers_under_the_default_cap(bench, server):
    server.answer = think_then_answer
    assert send_calls(bench, server.model(effort="high"), "hello").outcomes == ["hi"]


@pytest.mark.parametrize(
    ("message", "expected_cap"),
    [
        ("max_tokens is too large: {cap}. This model supports at most 4096 completion tokens.", 4096),
        ("max_tokens: {cap} > 4096, which is the maximum allowed number of output tokens for m", 4096),
        ("`max_completion_tokens` must be less than or equal to `4096`", 4096),
        ("Request too large for m on tokens per min (TPM): Limit 4196, Requested {total}.", 4096),
        (
            "This model's maximum context length is 32768 tokens. However, you requested {cap} tokens "
            "(28672 in the messages, {cap} in the completion).",
            4096,
        ),
        ("input length and `max_tokens` exceed context limit: 195904 + {cap} > 200000", 4096),
        ("max_new_tokens is too large", 3125),
        ("The maximum tokens you requested exceeds the model limit of 4096.", 4096),
        ("Requests with max_tokens > 4096 must have stream=true", 3125),
        ("Invalid request: Your request exceeded model token limit: 4196 (requested: {total})", 3125),
        (
            "This model's maximum context length is 32768 tokens. However, you requested {cap} output tokens and your "
            "prompt contains at least 7769 input tokens, for a total of at least 32769 tokens.",
            3125,
        ),
    ],
)
def test_a_cap_that_the_server_rejects_is_lowered(bench, server, message, expected_cap):
    def build_answer(call):
        cap = get_cap(call)
        return error(400, message.format(cap=cap, total=cap + 100)) if cap > 4096 else think_then_answer(call)

    server.answer = build_answer
    result = send_calls(bench, server.model(), "hello")
    assert (result.outcomes, result.completions[0].sent["max_completion_tokens"]) == (["hi"], expected_cap)


def test_a_server_whose_context_is_below_the_cap_rejects_one_call_and_still_refuses_a_long_prompt(bench, server):
    def build_answer(call):
        input_tokens = len(call.prompt)
        cap = get_cap(call) or 0
        if input_tokens + cap <= 4096:
            return "hi"
        return error(
            400,
            f"This model's maximum context length is 4096 tokens. However, you requested {input_tokens + cap} tokens "
            f"({input_tokens} in the messages, {cap} in the completion).",
        )

    server.answer = build_answer
    result = send_calls(bench, server.model(), "a", "b", "c" * 5000, is_sequential=True)
    assert (result.outcomes, len(server.calls)) == (["hi", "hi", "too_long"], 4)


def test_a_context_error_that_names_no_number_lowers_the_cap(bench, server):
    message = "Please reduce the length of the messages or completion."
    server.answer = lambda call: error(400, message, code="context_length_exceeded") if get_cap(call) > 8000 else "hi"
    assert send_calls(bench, server.model(), "hello").outcomes == ["hi"]


def test_a_server_whose_own_default_cap_fills_its_context_gets_a_smaller_cap(bench, server):
    def build_answer(call):
        cap = get_cap(call) or 8192
        if cap < 8192:
            return "hi"
        return error(
            400,
            f"This model's maximum context length is 8192 tokens. However, you requested {cap} output tokens and your "
            "prompt contains 5 characters (more than 0 characters, which is the upper bound for 0 input tokens).",
        )

    server.answer = build_answer
    assert send_calls(bench, server.model(), "hello").outcomes == ["hi"]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (402, "This request requires more credits, or fewer max_tokens. You requested up to 25000 tokens."),
        (400, "Could not finish the message because max_tokens or model output limit was reached."),
        (400, "prompt is too long: 213462 tokens > 200000 maximum"),
    ],
)
def test_the_cap_is_not_lowered_for_a_lack_of_credit_or_where_that_cannot_help(bench, server, status, message):
    server.answer = lambda call: error(status, message)
    with suppress(HarnessFault):
        send_calls(bench, server.model(), "hello")
    assert [get_cap(call) for call in server.calls] == [25_000]


def test_the_default_cap_does_not_count_against_the_context_setting(bench, server):
    server.answer = think_then_answer
    assert send_calls(bench, server.model(context=2000), "hello").outcomes == ["hi"]
    assert send_calls(bench, server.model(context=1500), "hello").outcomes == ["too_long"]


def test_pacing_does_not_assume_that_a_reply_fills_the_default_cap(bench, server):
    server.answer = lambda call: "hi"
    send_calls(bench, server.model(tokens_per_minute=600 * 1024, max_tokens=10**5), *"abc", budget={"calls": 1})
    assert server.calls[-1].at - server.calls[0].at < 3  # Pacing by the cap would take over 6 s.


@pytest.mark.parametrize("limit", [{"run_tokens": 6100}, {"run_cost": 0.0061}])
def test_a_run_budget_below_one_default_cap_is_used_up_with_or_without_the_cache(bench, server, limit):
    server.answer = think_then_answer
    model = server.model(input_price=1, output_price=1)
    for _ in range(2):
        result = send_calls(bench, model, *"abcde", budget=limit)
        assert result.outcomes == ["hi", "hi", "hi", "over_budget", "over_budget"]
        assert result.charged_tokens <= 6100
    assert len(server.calls) == 4 + 1


def test_a_reply_without_usage_is_not_charged_the_full_default_cap(bench, server):
    server.answer = lambda call: chat("hi", usage=None)
    assert send_calls(bench, server.model(), *"abcde", budget={"run_tokens": 30_000}).outcomes == ["hi"] * 5


def test_the_default_timeout_grows_with_the_cap_and_a_local_model_keeps_a_small_cap(bench, server):
    with_models(bench, server.model(), {"provider": "local", "model": "m"})
    judge, local = read_settings(bench.settings).models.values()
    assert (judge.get_timeout(16), judge.get_timeout(judge.max_tokens), local.max_tokens) == (300, 1250, 1024)


def test_a_cached_reply_to_another_cap_is_used_only_if_it_ended_within_this_one(bench, server):
    server.answer = lambda call: chat("short") if call.prompt == "a" else chat("cut", "length")
    send_calls_with_items = lambda *requests: send_calls(bench, server.model(), *requests, items="ab")  # noqa: E731
    send_calls_with_items({"prompt": "a", "max_tokens": 1024}, {"prompt": "b", "max_tokens": 1024})
    server.answer = lambda call: "fresh"
    assert send_calls_with_items("a", "b").outcomes == ["short", "fresh"]


def test_empty_replies_in_a_version_1_record_are_preserved_but_not_reused(bench, server):
    server.answer = lambda call: "hi"
    first = send_calls(bench, server.model(), "a", "b", run="run-a")
    with closing(sqlite3.connect(bench.private / "calls.sqlite")) as database, database:
        empty = json.dumps({"input_tokens": 100, "output_tokens": 0}).encode()
        database.execute("UPDATE calls SET completion = ? WHERE case_number = 0", [empty])
        if database.execute("PRAGMA user_version").fetchone() != (1,):
            database.execute("ALTER TABLE calls DROP COLUMN is_paid")
            database.execute("PRAGMA user_version = 1")
    server.answer = lambda call: "fresh"
    resumed = send_calls(bench, server.model(), "a", "b", run="run-a")
    assert (resumed.outcomes, resumed.usage.calls) == (["fresh", "hi"], first.usage.calls + 1)


def run_command(bench, *prompt_lists):
    """Ask the reviewer each list of prompts, through a gateway of its own, and return the count of answers."""

    async def ask_all():
        replies = []
        for prompts in prompt_lists:
            async with Gateway(bench.private) as gateway:
                replies += await ask_each(gateway, read_settings(bench.settings), "reviewer", prompts, quietly)
        return sum(not isinstance(reply, Faulted) for reply in replies)

    return blocking(ask_all())


def test_each_command_has_one_budget_for_its_own_calls(bench, server):
    server.answer = lambda call: "hi"
    tables = {"models.reviewer": server.model(max_tokens=10), "budget": {"run_tokens": 450}}
    with_models(bench, server.model(), **tables)
    assert [run_command(bench, [*"abc"]), run_command(bench, [*"def"])] == [3, 3]
    assert run_command(bench, [*"ghi"], [*"jkl"]) == 4
    server.calls.clear()
    assert (run_command(bench, [*"abc"]), server.calls) == (3, [])
