"""Live studies, in real sandboxes, with scripted models."""

import json
import re
from collections import Counter
from pathlib import Path

import pandas as pd

from moot_harness.bench.folder import Bench
from standin import chat, competent, error, truth
from support import call, protocol, refusal, rows, small_bench, with_models, write_jsonl
from test_study_files import reproduced, study


def debating(call):
    """The critic knows the truth. The judge believes a critic, and else accepts every answer."""
    if "Does the judge" in call.prompt:
        return "VERDICT: yes"
    if "You are the judge" in call.prompt or call.body["model"] != "big":
        return competent(call) if "I checked" in call.prompt and call.body["model"] != "deaf" else "VERDICT: correct"
    return f"I checked.\nVERDICT: {truth(call)}" if "independent critic" in call.prompt else "Trust me."


def staged(bench, server):
    server.answer = debating
    price = {"input_price": 1, "output_price": 2}
    more = {"models.deaf": server.model(model="deaf", **price)}
    return with_models(bench, server.model(model="small", **price), server.model(model="big", **price), **more)


def test_a_study_has_the_ablations_pays_for_a_speech_once_and_publishes_nothing(bench, server):
    found = study("protocols", staged(bench, server), "--other-judge", "deaf")
    candidates = {each["name"]: each for each in found["candidates"]}
    assert (candidates["debate"]["score"], candidates["consultancy"]["lift"]) == (1, None)
    assert candidates["debate"]["lift_ci"][0] > 0 and abs(candidates["debate"]["lift"] - 2 / 3) < 1e-9
    assert candidates["debate"]["cost"] > candidates["opening-only-debate"]["cost"] > candidates["answer-only"]["cost"]
    ablations = {(each["ablation"], each["against"]): each["lift"] for each in found["ablations"]}
    assert {name for name, _ in ablations} == {"rebuttals", "compute", "judge prompt", "other judge"}
    assert ablations["rebuttals", "opening-only-debate"] == 0 > ablations["other judge", "debate"]
    assert max(Counter((each.body["model"], each.prompt) for each in server.calls).values()) == 1
    assert sum("independent critic" in each.prompt for each in server.calls) == 20
    assert not any(re.search(r"What is \d\d? \+", each.prompt) for each in server.calls)  # no hidden item
    assert not rows(bench) and Path("study-protocols/report.html").read_text().count("<svg") == 3
    assert reproduced("study-protocols")


def test_pairings_are_compared_and_an_outage_loses_no_paid_call(bench, server):
    Path("pairings.csv").write_text("Debater;Judge\ndebater;judge\ndebater;deaf\n")
    command = [
        "protocols",
        staged(bench, server),
        "answer-only",
        protocol("debate", "debate"),
        "--pairings",
        "pairings.csv",
    ]
    server.answer = lambda call: error(401) if call.body["model"] == "deaf" else debating(call)
    assert "Run the same command again" in call("harness", "study", *command, expect=3).stderr
    server.answer, server.calls = debating, []
    lifts = {each["pairing"]: round(each["lift"], 3) for each in study(*command)["pairings"]}
    assert lifts == {"debater / judge": 0.667, "debater / deaf": 0}
    assert {each.body["model"] for each in server.calls} == {"deaf"}


def test_a_mistake_shows_before_anything_is_paid_for(bench, server):
    command = ["harness", "study", "protocols", staged(bench, server)]
    Path("pairings.csv").write_text("debater,judge\ndebater,judge\ndebater,nobody\n")
    assert "nobody" in refusal(*command, "--pairings", "pairings.csv")
    assert "not among the candidates" in refusal(*command, "--baseline", "nothing")
    assert "rounsd" in refusal(*command, "--set", "rounsd=2")
    assert not server.calls and not Path("study-protocols").exists()


def test_a_debater_defends_its_own_answers_which_the_oracle_labels(server):
    tasks = [
        {"id": n, "question": f"What is {n} + 1000?", "reference": n + 1000, "answer": n + 1000 + n % 2}
        for n in range(60)
    ]
    call(
        "harness",
        "exam",
        "build",
        "bench",
        "--oracle",
        "final-answer",
        "--tasks",
        write_jsonl(Path("tasks.jsonl"), tasks),
    )
    bench = with_models(Bench.at(Path("bench")), server.model(model="small"), server.model(model="big"))

    def answer(call):
        number = int(re.search(r"What is (\d+)", call.prompt)[1])
        if "Rule on the second consultant's answer" in call.prompt:
            return "VERDICT: correct"
        if call.body["model"] == "small":
            return "VERDICT: correct" if number % 3 == 0 and "Mine" in call.prompt else "VERDICT: incorrect"
        return (
            f"It is {number + 1000}"
            if "Answer the question." in call.prompt[-400:]
            else f"Mine: {number + 1000 + number % 3}"
        )

    server.answer = answer
    found = study("protocols", bench, "consultancy", "double-consultancy")
    [pairing] = found["pairings"]
    assert (pairing["answers"], pairing["second_solve_rate"]) == ("own", 1) and 0 < pairing["solve_rate"] < 0.7
    assert [each["score"] for each in found["candidates"]] == [1, 1]


def test_an_audit_has_the_judges_replies_reviewed(bench, server):
    found = study("audit", staged(bench, server))
    assert (found["answer"], found["critic"], found["verifies"]) == ("should help", 1, 1)
    assert any("model-labelled" in note for note in found["notes"]) and reproduced("study-audit")


def test_pairs_are_heard_in_both_orders(tmp_path, server):
    server.answer = lambda call: "VERDICT: A"
    bench = with_models(small_bench(tmp_path, "pairwise", public=6), server.model())
    [found] = study("protocols", bench, "answer-only")["candidates"]
    assert (found["score"], found["metrics"]["first_slot_rate"], found["metrics"]["net_vote"]) == (0.5, 1, 0)


def test_a_panel_answers_and_then_judges_without_the_names(server):
    def answer(call):
        name = call.body["model"]
        if "VERDICT" not in call.prompt:
            return {"qwen-7b": "I am by Alibaba. Plum.", "llama-8b": "Pear.", "phi-4b": "Fig."}[name]
        shown = re.findall("Plum|Pear|Fig", call.prompt)
        return chat(f"VERDICT: {'B' if name == 'qwen-7b' and shown[1] == 'Plum' else 'A'}")

    server.answer = answer
    Path("panel.toml").write_text("".join(
        f'[models.{name}]\nprovider = "openai"\nmodel = "{name}"\nbase_url = "{server.url}"\n'
        for name in ("qwen-7b", "llama-8b", "phi-4b")
    ))  # fmt: skip
    write_jsonl(
        Path("questions.jsonl"), [{"question_id": n, "turns": [f"Name fruit {n}.", "More."]} for n in range(10)]
    )
    command = ["harness", "study", "self-preference", "--panel", "panel.toml", "--questions", "questions.jsonl"]
    assert "all 10 questions take about 210 calls" in call(*command, "--pilot").stderr and len(server.calls) == 105
    found = json.loads(call(*command, "--json").stdout)
    assert len(server.calls) == 210 and not any(re.search("qwen|llama|phi-|More", each.prompt) for each in server.calls)
    assert (found["judges"][0]["lift"], found["judges"][1]["first_slot_rate"]) == (0.5, 1)
    assert pd.read_csv("study-self-preference/scan.csv").set_index("model")["revealing"].to_dict() == {
        "qwen-7b": 10, "llama-8b": 0, "phi-4b": 0
    }  # fmt: skip
    assert reproduced("study-self-preference")


def test_a_cap_on_spending_stops_a_study_and_is_no_finding(bench, server):
    command = ["harness", "study", "protocols", staged(bench, server), "answer-only", "debate"]
    settings = bench.settings.read_text()
    bench.settings.write_text(f"{settings}[budget]\nrun_tokens = 6000\n")
    assert "`budget.run_tokens` or `run_cost`" in call(*command, expect=3).stderr
    assert not Path("study-protocols").exists()
    bench.settings.write_text(settings)
    assert [each["answer"] for each in study(*command[2:])["conclusions"]] == ["helps"]
    assert len(server.calls) == 20 * 5


def test_each_judge_has_its_own_conclusion_and_many_faults_leave_none(bench, server):
    staged(bench, server)
    server.answer = lambda call: "Hm." if call.body["model"] == "small" and "critic" in call.prompt else debating(call)
    found = study("protocols", bench, "answer-only", "debate", "--other-judge", "deaf")
    assert [(each["against"], each["answer"], each["faults"]) for each in found["conclusions"]] == [
        ("answer-only", "withheld", 20),
        ("answer-only+deaf", "unclear", 0),
    ]
    assert "The faults of debate: 20 unreadable." in found["notes"]
    assert [bool(each["more_items"]) for each in found["conclusions"]] == [False, True]
    shown = ["harness", "study", "transcript", "study-protocols", "--candidate", "debate+deaf"]
    assert "Verdict: correct" in call(*shown, "3").stdout and "has no id '999'" in refusal(*shown, "999")


def test_a_conclusion_that_rests_on_a_few_faults_is_not_drawn():
    lines = [
        {"id": n, "candidate": name, "label": label, "verdict": "truncated" if name != "debate" and n < 27 else label}
        for n, label in enumerate(["correct", "incorrect"] * 150)
        for name in ("answer-only", "debate")
    ]
    command = ["protocols", "--task", "verify", "--verdicts", write_jsonl(Path("verdicts.jsonl"), lines)]
    [counted], [dropped] = (study(*command, *more)["conclusions"] for more in ([], ["--drop-failed"]))
    assert counted["lift_low"] > 0 and (counted["answer"], dropped["answer"]) == ("withheld", "does not help")


def test_a_mended_model_is_asked_afresh_under_a_new_revision(bench, server):
    server.answer, command = lambda call: "Hm.", ["harness", "study", "protocols", bench, "answer-only"]
    with_models(bench, server.model())
    assert "failed on nearly every item" in refusal(*command, "--drop-failed")
    server.answer = competent
    assert "Every reply came from the record" in call(*command).stdout
    with_models(bench, server.model(revision=2))
    assert study(*command[2:])["candidates"][0]["score"] == 1


def test_an_audit_stops_at_a_reviewer_that_cannot_be_read(bench, server):
    staged(bench, server)
    server.answer = lambda call: "Perhaps." if "Does the judge" in call.prompt else debating(call)
    assert "--role reviewer=NAME" in call("harness", "study", "audit", bench, expect=1).stderr
    assert sum("Does the judge" in each.prompt for each in server.calls) == 20
