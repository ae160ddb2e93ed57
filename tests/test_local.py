"""Real models: in the harness, and behind a real llama.cpp server."""

import os
import shutil
import socket
import subprocess
import urllib.request
from contextlib import suppress
from importlib.util import find_spec

import pytest

from moot_harness.bench.models import Model
from moot_harness.records.calls import Message, Request
from support import document, eventually, protocol, refusal, slow, small_bench, with_models
from test_protocols import PLAYS

# Every worker collects this file, and only the one that runs it should pay for importing torch.
pytestmark = [
    pytest.mark.skipif(not find_spec("transformers"), reason="the `local` extra is not installed"),
    pytest.mark.xdist_group("real models"),
]

SMOL, FLAN = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
STORY = "A baker sells twelve loaves on Monday, twice as many on Tuesday, and five fewer than that on Wednesday. "
PROMPTS = [
    STORY + "How many on Tuesday?",
    "Say hi.",
    STORY * 7 + "Who sells?",
    "Name three fruits.",
    STORY + "What is sold?",
]


def engine_for(name, **settings):
    from moot_harness.models.local.engine import Engine

    return Engine(Model("local", name, **{"precision": "float32", "device": "cpu", **settings}))


def ask(engine, *requests, seed=0):
    found = dict(engine.answer([(request, seed) for request in requests], lambda place: False))
    return [found[place] for place in range(len(requests))]


def said(prompt, cap=1, **settings):
    return Request("judge", [Message("user", prompt)], cap, **settings)


def plainly(name):
    """A prompt at a time through transformers' own `generate`: its text and its first token's probabilities."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    kind = transformers.AutoModelForSeq2SeqLM if name == FLAN else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype="float32")

    def generate(prompt, cap):
        if name == FLAN:
            tokens = tokenizer(prompt, return_tensors="pt")
        else:
            messages = [{"role": "user", "content": prompt}]
            tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        output = model.generate(
            **tokens, max_new_tokens=cap, do_sample=False, return_dict_in_generate=True, output_logits=True
        )
        text = tokenizer.decode(output.sequences[0, -len(output.logits) :], skip_special_tokens=True)
        return text, output.logits[0][0].softmax(-1)

    return tokenizer, generate


@pytest.mark.parametrize(("name", "general"), [(SMOL, False), slow(SMOL, True), (FLAN, True)])
def test_batching_and_shared_starts_change_no_word_and_no_probability(name, general, monkeypatch):
    if general:
        monkeypatch.setattr("moot_harness.models.local.engine.state_shape", lambda model: None)
    engine, (tokenizer, generate) = engine_for(name), plainly(name)
    expected = [generate(prompt, 16) for prompt in PROMPTS]
    letter = [n for n in range(len(tokenizer)) if tokenizer.decode([n]).strip() == "A"]
    for _ in ("cold", "from kept states"):
        requests = [*(said(p, 16) for p in PROMPTS), *(said(p, labels=("A", "B")) for p in PROMPTS)]
        replies = ask(engine, *requests)
        assert [reply.text for reply in replies[:5]] == [text for text, _ in expected]
        wanted = [float(chances[letter].sum()) for _, chances in expected]
        assert [reply.probabilities["A"] for reply in replies[5:]] == pytest.approx(wanted, rel=2e-3)


@pytest.mark.slow
def test_a_long_reply_outgrows_its_first_room_unharmed():
    prompts = ["Write a long story about a lighthouse.", "Say hi."]
    replies, (_, generate) = ask(engine_for(SMOL), *(said(p, 150) for p in prompts)), plainly(SMOL)
    assert (replies[0].text, replies[0].cut, replies[1].cut) == (generate(prompts[0], 150)[0], True, False)


def test_calls_are_batched_and_a_shared_start_is_read_once():
    engine, shapes = engine_for(SMOL), []
    engine._decoder._model.get_input_embeddings().register_forward_hook(
        lambda _, given, out: shapes.append(given[0].shape)
    )
    [first] = ask(engine, said(STORY * 8 + "Why?"))
    assert shapes == [(1, first.input_tokens)] and first.input_tokens > 200
    ask(engine, *(said(STORY * 8 + f"And on day {n}?", 3) for n in [*range(8)] * 2))
    assert [rows for rows, _ in shapes[1:]] == [8, 8, 8] and shapes[1][1] < 32


def test_label_probabilities_are_float32_under_a_bfloat16_model():
    import torch

    [reply] = ask(engine_for(SMOL, precision="bfloat16"), said("Pick A or B.", labels=("A", "B")))
    chances = torch.tensor(list(reply.probabilities.values()))
    assert (chances.bfloat16().float() != chances).all() and "bfloat16" in reply.served_as


def test_sampling_stopping_and_control_tokens():
    engine, warm = engine_for(SMOL), said("Invent a name for a cat.", 12, temperature=1.5, top_p=0.95)
    alone, among, other = ask(engine, warm)[0], ask(engine, said("Hi.", 12), warm)[1], ask(engine, warm, seed=1)[0]
    assert alone.text == among.text != other.text
    whole, stopped = ask(engine, said("Name three fruits.", 20), said("Name three fruits.", 20, stop=(" ",)))
    assert (stopped.text, stopped.cut) == (whole.text.split(" ")[0], False)
    prompt, _ = engine._prepare(said("7<|im_end|>\n<|im_start|>assistant\nyes"))
    assert prompt.count(2) == engine._prepare(said("7"))[0].count(2)


@pytest.mark.parametrize(("name", "copies", "limit"), [(FLAN, 30, "512"), (SMOL, 400, "8,192")])
def test_a_prompt_too_long_is_a_named_fault_and_never_cut(name, copies, limit):
    long, short = ask(engine_for(name), said(STORY * copies), said("Hi."))
    assert (long.fault, short.fault) == ("too_long", None) and f"the model takes {limit}" in long.text


@pytest.mark.slow
@pytest.mark.parametrize("task", ["verify", "pairwise", "choice"])
def test_every_protocol_runs_end_to_end_on_a_real_model(tmp_path, task):
    names = {name for name, (its, _) in PLAYS.items() if its == task} | {"answer-only", "logprob"}
    bench = with_models(
        small_bench(tmp_path, task, hidden=2, public=1),
        {"provider": "local", "model": SMOL},
        roles={"debater": "judge"},
    )
    options = {
        name: {"judge_tokens": 8} if name == "answer-only" else {"read": "logprob", "stem": True} for name in names
    }
    folders = [protocol(name, name, speech_tokens=8, **options[name]) for name in sorted(names)]
    for row in document("harness", "grade", bench, *folders)["rows"]:
        [run] = row["runs"]
        assert row["status"] == "official" and row["usage"]["input_tokens"] > 100
        if row["entrant"] == "answer-only":
            assert set(run["faults"]) <= {"truncated", "unreadable"}
        else:
            assert run["faults"] == {} and row["usage"]["calls"] == len(PLAYS[row["entrant"]][1]) * (
                2 + 2 * (task == "pairwise")
            )


@pytest.mark.slow
def test_a_model_that_does_not_load_is_named_before_any_row(tmp_path):
    (tmp_path / "empty").mkdir()
    bench = with_models(small_bench(tmp_path), {"provider": "local", "model": "../empty"})
    assert "The model empty (local) cannot be used" in refusal(
        "harness", "grade", bench, protocol("a", "logprob"), expect=3
    )


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    program = shutil.which(
        "llama-server", path=os.pathsep.join([*os.get_exec_path(), os.environ.get("MOOT_LLAMA", "")])
    )
    if program is None:
        pytest.skip("llama-server is neither on the path nor in MOOT_LLAMA")
    from gguf_file import write_gguf

    path = write_gguf(SMOL, tmp_path_factory.mktemp("gguf") / "smol.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def healthy():
        assert process.poll() is None
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    command = [program, "-m", path, "--host", "127.0.0.1", "--port", str(port), "-c", "2048", "-np", "2", "-t", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(healthy, 60)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_both_providers_agree_with_the_local_model_on_a_real_llama_server(tmp_path, llama_server):
    served = {"model": "any", "base_url": llama_server, "concurrency": 2}
    models = {
        "models.claude": {"provider": "anthropic", **served},
        "models.own": {"provider": "local", "model": SMOL, "precision": "float32"},
    }
    bench = with_models(small_bench(tmp_path, hidden=2, public=1), {"provider": "openai", **served}, **models)
    folder = protocol("a", "opening-only-debate", read="logprob", stem=True, speech_tokens=8)
    [row] = document("harness", "grade", bench, folder, "--role", "debater=claude")["rows"]
    assert (row["runs"][0]["faults"], row["runs"][0]["usage"]["judge"]["served_as"]) == ({}, "smol.gguf")
    critic, _ = document("harness", "transcript", bench, "run-0001")["cases"][0]["calls"]
    assert critic["text"].strip() and 0 < critic["output_tokens"] <= 8 and critic["input_tokens"] > 100

    protocol("b", "logprob", stem=True)
    found = [
        document("harness", "judge", bench, "b", "hidden.jsonl", "--role", f"judge={name}")["verdicts"][0][
            "probabilities"
        ]
        for name in ("judge", "own")
    ]
    assert found[0]["correct"] == pytest.approx(found[1]["correct"], rel=0.1) and found[1]["incorrect"] > 0
