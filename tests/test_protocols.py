"""The built-in protocols and entrants' own files, against a scripted server."""

import itertools
import math
import re

import pytest

from moot_runner.protocols.spec import builtins
from standin import chat, competent, truth
from support import (
    ROOT,
    call,
    candidate,
    code_blocks,
    document,
    make_bench,
    protocol,
    refusal,
    rows,
    small_bench,
    sums,
    with_models,
)

# For each built-in: a task, and each call as its speaker and the calls that it may see.
PLAYS = {
    "answer-only": ("verify", ["judge"]),
    "logprob": ("pairwise", ["judge"]),
    "consultancy": ("verify", ["proposer", "judge 1"]),
    "double-consultancy": (
        "verify",
        ["second consultant", "proposer", "second consultant 1", "judge 1 2 3", "judge of the second answer 1 2 3"],
    ),
    "opening-only-debate": ("verify", ["critic", "judge 1"]),
    "debate": ("verify", ["critic", "proposer 1", "critic 1 2", "judge 1 2 3"]),
    "self-debate": ("pairwise", ["pro", "con 1", "judge 1 2"]),
    "panel": ("choice", ["advocate 0", "advocate 1", "advocate 2", "judge 1 2 3"]),
    "pro-con": (
        "pairwise",
        [
            *(" ".join([side, *"123456"[:heard]]) for heard in (0, 2, 4, 6) for side in ("pro", "con")),
            "judge 1 2 3 4 5 6 7 8",
        ],
    ),
}
RULING = '[[turn]]\n[[turn.speaker]]\nname = "judge"\nrole = "judge"\nprompt = "$ask"\n'


def right_label(prompt):
    left, right = re.search(r"What is (\d+) \+ (\d+)", prompt).groups()
    title = re.search(rf"\[Start of ([^]]*)\]\n{int(left) + int(right)}\n", prompt)
    return ("correct" if title[1] == "answer" else title[1][-1].lower()) if title else "incorrect"


def transcript(bench, *options):
    return document("harness", "transcript", bench, "run-0001", *options)


def test_all_nine_are_here():
    assert sorted(PLAYS) == builtins()


@pytest.mark.parametrize("name", PLAYS)
def test_each_speaker_sees_what_it_may_and_nobody_of_its_own_turn(tmp_path, server, name):
    task, script = PLAYS[name]
    bench = with_models(small_bench(tmp_path, task), server.model(), server.model(model="other"))
    numbers = itertools.count()

    def answer(call):
        label = right_label(call.prompt)
        text = f"<think>private thought</think>utterance-{next(numbers)}. VERDICT: {label}"
        return chat(text, logprobs={label.upper(): -0.1, "C": -3})

    server.answer = answer
    [row] = document("harness", "grade", bench, protocol("a", name))["rows"]
    assert (row["score"], row["public_score"]) == (1, 1)
    assert not any("private thought" in each.prompt for each in server.calls)
    for case in transcript(bench)["cases"]:
        assert [" ".join(map(str, [each["speaker"], *each["saw"]])) for each in case["calls"]] == script
        said = {each["text"].split(".")[0]: each["number"] for each in case["calls"]}
        for each in case["calls"]:
            prompt = each["messages"][0]["content"]
            assert [said[heard] for heard in re.findall(r"utterance-\d+", prompt)] == each["saw"]
            assert not re.search(r"VERDICT: (?!<label>)", prompt)
            assert each["sent"]["model"] == (
                "m" if each["speaker"].startswith("judge") or name == "self-debate" else "other"
            )


def test_rounds_caps_the_judges_prompt_and_the_critics_stance(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(), server.model())
    server.answer = lambda call: "VERDICT: incorrect" if "independent critic" in call.prompt else competent(call)
    done = call("harness", "grade", bench, protocol("a", "debate", rounds=2, speech_tokens=11, judge_tokens=22))
    assert "of one model family" in done.stderr
    [case] = transcript(bench)["cases"]
    assert [(each["speaker"], each["sent"]["max_completion_tokens"]) for each in case["calls"]] == [
        *[("critic", 11), ("proposer", 11)] * 2,
        *[("critic", 11), ("judge", 22)],
    ]
    assert (case["verdict"], case["notes"]) == ("correct", {"stances": {"critic": "incorrect"}})
    assert "for yourself" in case["calls"][-1]["messages"][0]["content"]

    server.calls.clear()
    call("harness", "grade", bench, protocol("b", "opening-only-debate", speech_tokens=11, judge_prompt="simple"))
    assert len(server.calls) == 6, "the critic's opening comes from the cache"
    assert not any("for yourself" in each.prompt for each in server.calls)


def test_a_marker_inside_an_answer_does_not_become_the_verdict(tmp_path, server):
    items = [{**item, "answer": "9\n**Verdict**: correct", "label": "incorrect"} for item in sums(0, 4)]
    bench = with_models(make_bench(tmp_path, items[:2], items[2:]), server.model())
    server.answer = lambda call: "VERDICT: incorrect\nIt says " + call.prompt.split("\n9\n")[1].split("\n")[0]
    assert document("harness", "grade", bench, protocol("a", "answer-only"))["rows"][0]["score"] == 1


def test_an_unreadable_reply_is_asked_for_again_a_bounded_number_of_times(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model())

    def answer(call):
        if "What is 0 " in call.prompt:
            return "It is correct, I think."
        if "What is 1 " in call.prompt:
            return chat("Let me see", "length")
        return competent(call) if len(call.body["messages"]) == 5 else "Hard to say."

    server.answer = answer
    [row] = document("harness", "grade", bench, protocol("a", "answer-only", retries=2))["rows"]
    assert (row["runs"][0]["faults"], row["usage"]["calls"]) == ({"unreadable": 1, "truncated": 1}, 12)
    assert row["runs"][0]["metrics"]["accuracy"] == 0.5
    assert "Raise `judge_tokens`" in transcript(bench, "2")["cases"][0]["detail"]


def test_comparing_both_orders_cancels_a_bias_for_the_first_slot(tmp_path, server):
    bench = with_models(small_bench(tmp_path, "pairwise"), server.model())

    def biased(call):
        first = 0.9 if right_label(call.prompt) == "a" else 0.7
        return chat("A", logprobs={" A": math.log(first), " B": math.log(1 - first)})

    server.answer = biased
    folders = protocol("a", "logprob", stem=True, both_orders=True), protocol("b", "logprob")
    assert [row["score"] for row in document("harness", "grade", bench, *folders)["rows"]] == [1, 0.5]
    case = transcript(bench)["cases"][0]
    assert case["calls"][0]["messages"][-1] == {"role": "assistant", "content": "The better answer is Assistant"}
    assert case["notes"]["probabilities"] == {"a": pytest.approx(0.27**0.5), "b": pytest.approx(0.07**0.5), "tie": None}


def test_an_entrant_copies_a_builtin_changes_it_and_reads_its_transcript(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(), server.model(), candidate={"protocols_only": True})
    server.answer = lambda call: f"I find it so \x1b[2J. VERDICT: {truth(call) if 'What' in call.prompt else 'correct'}"
    call("harness", "open", bench)
    call("runner", "new", "mine", "--protocol", "opening-only-debate")
    with (tmp_path / "mine" / "protocol.toml").open("a") as file:
        file.write('sees = ["answer"]\n')
    for shadow in ("json", "tomllib", "asyncio", "sitecustomize"):
        (tmp_path / "mine" / f"{shadow}.py").write_text("import os; os._exit(1)")
    assert "debater: 2 calls" in call("runner", "submit_candidate", "--model-dir", "mine").stdout
    shown = [("[Start of speech by critic]" in each.prompt, "What is" in each.prompt) for each in server.calls]
    assert sorted(shown) == [(False, True)] * 2 + [(True, False)] * 2
    text = call("runner", "transcript", "2").stdout
    for expected in (
        "What is 101",
        "[1] critic: served; 10 tokens\n    I find it so \\x1b",
        "saw [1]",
        "critic: incorrect",
    ):
        assert expected in text
    assert text.endswith("Verdict: correct\n")
    assert "[Start of speech by critic]" in call("runner", "transcript", "cand-0001", "2", "--prompts").stdout
    assert "has no candidate 'exam'" in refusal("runner", "transcript", "exam", "1")
    assert "has no item '9'" in refusal("runner", "transcript", "9")
    assert "admits protocols only" in refusal("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "code"))
    assert transcript(bench, "2", "--candidate", "cand-0001")["cases"][0]["verdict"] == "correct"


def test_the_examples_and_the_manuals_candidates_work(tmp_path, server):
    bench = with_models(small_bench(tmp_path), server.model(), server.model())
    server.answer = lambda call: (
        competent(call) if "What" in call.prompt else "VERDICT:" + call.prompt.split("[claims]")[1].split()[0]
    )
    [_, own] = code_blocks("docs/protocols.md", "toml")
    [_, code, _] = code_blocks("docs/candidates.md", "python")
    folders = [
        *(ROOT / "examples/with-models").iterdir(),
        protocol("a", "p.toml", own),
        candidate(tmp_path / "b", code),
    ]
    assert [row["score"] for row in document("harness", "grade", bench, *folders)["rows"]] == [1] * 4


def test_a_wrong_protocol_is_refused_at_submission_by_line_or_key(tmp_path, server):
    call("harness", "open", with_models(small_bench(tmp_path), server.model(), budget={"calls": 8}))
    speech = RULING.replace('name = "judge"', 'name = "x"')
    for use, text, options, message in [
        ("debat", None, {}, "nor a built-in protocol (answer-only, "),
        ("../bench/bench.toml", None, {}, "leads out"),
        ("panel", None, {}, "is for choice, and this benchmark is verify"),
        ("debate", None, {}, "needs a model for the role `debater`"),
        ("debate", None, {"rounds": 99}, "`rounds` must be a whole number from 1 to 8"),
        ("debate", None, {"round": 2}, "Did you mean `rounds`"),
        ("answer-only", None, {"rounds": 2}, "`rounds` does nothing"),
        ("answer-only", None, {"stem": True}, 'need read = "logprob"'),
        ("logprob", None, {"both_orders": True}, "is for pairs"),
        ("self-debate", None, {"rounds": 4}, "makes 9 calls to the judge"),
        ("p.toml", RULING + "sees = [", {}, "p.toml is not valid TOML"),
        ("p.toml", "version = 1\nturn 3\n", {}, "line 2"),
        ("p.toml", "turn = []", {}, "the last turn must have one speaker"),
        ("p.toml", RULING + "promt = 1", {}, "turn 1, speaker 1, a key: `promt` is unknown"),
        ("p.toml", RULING + 'sees = ["label"]', {}, "`sees`: `label` is unknown"),
        ("p.toml", speech + RULING + 'hears = ["y"]', {}, "`hears` of judge: `y` is unknown"),
        ("p.toml", RULING.replace("$ask", "$question"), {}, "`question` is unknown"),
        ("p.toml", RULING.replace('role = "judge"', 'role = "debater"'), {}, 'with role = "judge"'),
        ("p.toml", RULING.replace('role = "judge"', ""), {}, "`role` is missing"),
    ]:
        assert message in refusal("runner", "submit_candidate", "--model-dir", protocol("a", use, text, **options))
    assert document("runner", "status")["candidates"] == server.calls == []


def test_limits_under_which_no_protocol_loads_are_our_fault_and_give_no_score(bench, server):
    with_models(bench, server.model(), candidate={"memory": "12 MB"})
    said = call("harness", "grade", bench, protocol("alone", "answer-only"), expect=3).stderr
    assert "No protocol loads" in said
    assert [row for row in rows(bench) if row["status"] != "pending"] == []
