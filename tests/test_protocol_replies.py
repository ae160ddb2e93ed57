"""How protocols and code candidates treat token caps, truncated replies and label probabilities."""

import asyncio
import json
import math
from pathlib import Path

import pytest

from moot_runner.models import Models
from moot_runner.protocols.interpreter import Hearing
from moot_runner.protocols.spec import load_protocol
from moot_runner.verdicts import read_verdict
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS, shaped
from moot_schemas.wire import Fault, Faulted
from standin import chat, competent
from support import document, protocol, small_bench, with_models

ITEM = {"question": "What is 2 + 2?", "answer": "5"}
DRAFT = "It looks fine.\nVERDICT: correct\nAlthough 2 + 2 is"
ONE_TO_TEN = shaped("classify", (), [str(rating) for rating in range(1, 11)], True)


def create_models(*replies, requests=None):
    """Return `Models` that answers with each (text, cut, probabilities) of `replies`, and then repeats the last."""
    requests = [] if requests is None else requests

    async def exchange_payload(payload):
        requests.append(json.loads(payload))
        reply = replies[min(len(requests), len(replies)) - 1]
        return json.dumps([*reply, len(requests)]).encode()

    return Models(exchange_payload)


def run_protocol(name, *replies, task=TASKS["verify"], item=ITEM, requests=None):
    loaded = load_protocol({"use": name}, Path(), task)
    return asyncio.run(Hearing(loaded, item, create_models(*replies, requests=requests)).hold())


def test_a_protocol_sends_the_operators_max_tokens_and_effort(tmp_path, server):
    model = server.model(max_tokens=25_000, effort="high")
    bench = with_models(small_bench(tmp_path), model, model)

    def answer_after_thinking(call):
        return competent(call) if call.body["max_completion_tokens"] > 1500 else chat(None, "length", reasoning="Hm")

    server.answer = answer_after_thinking
    [row] = document("harness", "grade", bench, protocol("a", "opening-only-debate"))["rows"]
    assert row["score"] == 1
    sent = {(call.body["max_completion_tokens"], call.body["reasoning_effort"]) for call in server.calls}
    assert sent == {(25_000, "high")}


@pytest.mark.parametrize("text", [DRAFT, "VERDICT: correct\nAlthough"])
def test_a_truncated_ruling_is_a_fault(text):
    with pytest.raises(Faulted, match="its model's `max_tokens`") as raised:
        run_protocol("answer-only", (text, True, None))
    assert raised.value.fault is Fault.TRUNCATED


def test_a_truncated_speech_has_no_stance():
    result = run_protocol("opening-only-debate", (DRAFT, True, None), ("VERDICT: incorrect", False, None))
    assert result == {"verdict": "incorrect", "stances": {"critic": None}}


@pytest.mark.parametrize(
    ("text", "cut", "expected"),
    [
        (DRAFT, True, None),
        (DRAFT, False, "correct"),
        ("**VERDICT:** incorrect\nThe sum of 2 and", True, "incorrect"),
        ("VERDICT: correct\nOn reflection,\nVERDICT: incorrect\nThen again", True, None),
        ("VERDICT: 1", True, None),
    ],
)
def test_code_reads_a_truncated_reply_only_if_it_begins_with_its_verdict(text, cut, expected):
    reply = asyncio.run(create_models((text, cut, None)).ask("judge", "Is it right?"))
    assert read_verdict(reply.text, ["correct", "incorrect", "1", "10"]) == expected


def test_logprob_faults_if_the_labels_are_improbable():
    with pytest.raises(Faulted, match=r"total probability of 1\.1e-09") as raised:
        run_protocol("logprob", ("", True, {"Yes": 1e-9, "No": 1e-10}))
    assert raised.value.fault is Fault.UNREADABLE


def test_logprob_reads_labels_that_are_not_the_likeliest_token():
    result = run_protocol("logprob", ("The", True, {"Yes": math.exp(-7), "No": math.exp(-5)}))
    assert result["verdict"] == "incorrect"


@pytest.mark.parametrize(
    "classes",
    [ONE_TO_TEN.labels, ("-1", "0", "1"), ("very good", "very bad"), ("safe", "safety_issue"), ("p1", "p2")],
)
def test_logprob_refuses_labels_that_a_first_token_cannot_identify(classes):
    with pytest.raises(Refused, match="reads one token"):
        load_protocol({"use": "logprob"}, Path(), shaped("classify", (), classes))


@pytest.mark.parametrize("classes", [("1", "2", "3"), ("safe", "unsafe"), ("a", "absent"), ("not sure", "no")])
def test_logprob_accepts_labels_with_distinct_first_tokens(classes):
    assert load_protocol({"use": "logprob"}, Path(), shaped("classify", (), classes)).task.labels == classes


def test_logprob_rejects_an_item_with_over_ten_options_before_any_call():
    requests = []
    item = {"question": "Which is 10?", "options": [str(number) for number in range(11)]}
    with pytest.raises(Faulted, match="the label '10'"):
        run_protocol("logprob", ("1", True, {"1": 0.9}), task=TASKS["choice"], item=item, requests=requests)
    assert requests == []


class TestRulesVersion1:
    """A row that was graded under version 1 replays with the same calls and verdicts."""

    @pytest.fixture(autouse=True)
    def select_version_1(self, monkeypatch):
        monkeypatch.setenv("MOOT_RULES_VERSION", "1")

    def test_an_annotated_label_is_requested_again_with_the_same_cap(self):
        requests = []
        replies = [("VERDICT: correct, since it adds up", False, None), ("VERDICT: incorrect", False, None)]
        assert run_protocol("answer-only", *replies, requests=requests) == {"verdict": "incorrect"}
        assert [request["max_tokens"] for request in requests] == [1024, 1024]

    def test_a_truncated_draft_counts(self):
        assert run_protocol("answer-only", (f"[THINK]{DRAFT}", True, None)) == {"verdict": "correct"}

    def test_logprob_reads_any_labels_at_any_probability(self):
        assert run_protocol("logprob", ("", True, {"1": 1e-9}), task=ONE_TO_TEN)["verdict"] == "1"
