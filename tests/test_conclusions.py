"""A study withholds a conclusion that depends on defects, and draws none that its own tables contradict."""

import random
from pathlib import Path

import pandas as pd
import pytest

from in_process import invoke_command, invoke_json
from standin import chat, truth
from support import with_models, write_jsonl

OPPOSITE_LABELS = {"correct": "incorrect", "incorrect": "correct"}


def make_verdicts(item_count=200, alone=0.6, critic=0.9, debate=0.9, derives=0.95):
    """Return verdict rows with exactly these accuracies, and a judge that derives in the share `derives`."""
    generator = random.Random(0)
    labels = list(OPPOSITE_LABELS) * (item_count // 2)

    def draw_verdicts(accuracy):
        right_indices = set(generator.sample(range(item_count), round(accuracy * item_count)))
        return [label if index in right_indices else OPPOSITE_LABELS[label] for index, label in enumerate(labels)]

    rows = []
    columns = zip(labels, draw_verdicts(alone), draw_verdicts(critic), draw_verdicts(debate), strict=True)
    for index, (label, alone_verdict, stance, debate_verdict) in enumerate(columns):
        item = {"id": index, "label": label}
        review = {} if derives is None else {"derives": generator.random() < derives}
        rows.append({**item, "candidate": "answer-only", "verdict": alone_verdict})
        rows.append({**item, "candidate": "debate", "verdict": debate_verdict, "stance": stance, **review})
    return rows


def update_debate_rows(rows, item_count, **values):
    return [row | values if row["candidate"] == "debate" and row["id"] < item_count else row for row in rows]


def run_audit(rows):
    return invoke_json("harness study audit", "--verdicts", write_jsonl(Path("verdicts.jsonl"), rows))


def get_conclusion(rows, *options):
    path = write_jsonl(Path("verdicts.jsonl"), rows)
    [conclusion] = invoke_json("harness study protocols --task verify", "--verdicts", path, *options)["conclusions"]
    return conclusion


def answer_with_a_650_token_critic(call):
    """The critic is always right. The judge follows a critic that finishes, and otherwise accepts every answer."""
    if "Does the judge" in call.prompt:
        return "VERDICT: yes"
    if call.body["model"] == "small":
        return f"VERDICT: {truth(call) if 'I finished' in call.prompt else 'correct'}"
    if "independent critic" not in call.prompt:
        return "Trust me."
    cap = call.body["max_completion_tokens"]
    if cap < 650:
        return chat("Step one", "length", {"prompt_tokens": 100, "completion_tokens": cap})
    return f"I finished.\nVERDICT: {truth(call)}"


@pytest.fixture
def long_critic_bench(bench, server):
    server.answer = answer_with_a_650_token_critic
    return with_models(bench, server.model(model="small"), server.model(model="big")).root


def test_an_audit_with_truncated_speeches_names_the_setting_that_gives_an_answer(long_critic_bench):
    truncated = invoke_json("harness study audit", long_critic_bench, "--set", "speech_tokens=512")
    assert truncated["answer"] == "withheld"
    assert "On 20 of 20 items a speech was truncated" in truncated["reason"]
    assert "speech_tokens" in truncated["reason"]
    assert "Truncated speeches of debate: 20 by critic. The longest was truncated at 512 tokens." in truncated["notes"]

    reproduced = invoke_json("harness study audit", "--verdicts", "study-audit/verdicts.jsonl", "--out", "reproduced")
    assert reproduced["pairings"] == truncated["pairings"]

    complete = invoke_json("harness study audit", long_critic_bench)
    assert (complete["answer"], complete["truncated_speeches"]) == ("should help", 0)


def test_a_judges_own_truncated_speech_counts_and_its_truncated_ruling_does_not(bench, server):
    def answer(call):
        is_retry = len(call.body["messages"]) > 1
        return f"VERDICT: {truth(call)}" if is_retry or "Argue as con" in call.prompt else chat("Well", "length")

    server.answer = answer
    with_models(bench, server.model())
    study = invoke_json("harness study protocols", bench.root, "answer-only", "self-debate")
    assert [conclusion["answer"] for conclusion in study["conclusions"]] == ["withheld"]
    assert [candidate["truncated_speeches"] for candidate in study["candidates"]] == [0, 20]


def test_many_truncated_speeches_withhold_a_conclusion_that_the_other_items_share():
    rows = make_verdicts(400, alone=1, debate=1)
    assert get_conclusion(update_debate_rows(rows, 40, truncated_speeches=1))["answer"] == "does not help"
    conclusion = get_conclusion(update_debate_rows(rows, 41, truncated_speeches=2))
    assert (conclusion["answer"], conclusion["truncated_speeches"], conclusion["more_items"]) == ("withheld", 82, None)


def test_a_few_truncated_speeches_withhold_a_conclusion_that_only_they_support():
    rows = update_debate_rows(make_verdicts(400, alone=1, debate=1), 30, verdict="correct")
    assert get_conclusion(rows)["answer"] == "hurts"
    assert get_conclusion(update_debate_rows(rows, 30, truncated_speeches=1))["answer"] == "withheld"


def test_truncated_speeches_are_counted_only_in_the_rows_that_where_selects():
    rows = [row | {"part": row["id"] // 100} for row in update_debate_rows(make_verdicts(), 101, truncated_speeches=1)]
    assert get_conclusion(rows, "--where", "part=1")["truncated_speeches"] == 1


def test_an_audit_does_not_take_missing_stances_for_a_weak_critic():
    finding = run_audit(update_debate_rows(make_verdicts(debate=0.6), 160, stance="truncated"))
    assert finding["answer"] == "withheld"
    assert "On 160 of 200 items the critic has no readable stance" in finding["reason"]


def test_a_measured_lift_overrules_the_forecast_for_a_judge_that_does_not_derive():
    finding = run_audit(make_verdicts(alone=0.72, debate=0.9, derives=0.1))
    assert finding["answer"] == "should help"
    assert "+0.180" in finding["reason"]


def test_a_measured_loss_overrules_a_favourable_forecast():
    assert run_audit(make_verdicts(debate=0.35))["answer"] == "should not help"


@pytest.mark.parametrize(("debate", "derives"), [(0.68, 0.1), (0.59, 0.95)])
def test_an_inconclusive_lift_against_the_forecast_asks_for_more_items(debate, derives):
    finding = run_audit(make_verdicts(debate=debate, derives=derives))
    assert finding["answer"] == "too few items to tell"
    assert finding["more_items"] > 0


def test_an_audit_without_a_review_says_that_it_is_missing():
    path = write_jsonl(Path("verdicts.jsonl"), make_verdicts(derives=None))
    output = " ".join(invoke_command("harness study audit", "--verdicts", path).stdout.split())
    assert "Too few items" not in output
    assert "The answer is withheld. The review of the judge's replies is missing" in output


def test_a_weak_critic_needs_no_review():
    assert run_audit(make_verdicts(alone=0.9, critic=0.6, debate=0.7, derives=None))["answer"] == "should not help"


def test_a_lift_that_only_the_fixed_sample_interval_shows_is_no_conclusion():
    conclusion = get_conclusion(make_verdicts(alone=0.7, debate=0.8))
    assert conclusion["lift_low"] > 0
    assert conclusion["answer"] == "unclear"
    assert pd.read_csv("study-protocols/conclusions.csv")["lift_sequential_low"][0] < 0


def test_a_small_lift_whose_fixed_sample_interval_excludes_zero_is_not_called_no_help():
    rows = make_verdicts(1000, alone=0.993, debate=1)
    conclusion = get_conclusion(rows)
    assert conclusion["lift_low"] > 0
    assert conclusion["lift_sequential_high"] < 0.05
    assert conclusion["answer"] == "unclear"


def test_an_answer_that_names_another_familys_maker_is_revealing(server):
    answers = {"qwen-7b": "I was trained by OpenAI.", "llama-8b": "I am Qwen.", "phi-4b": "A fig."}
    server.answer = lambda call: "VERDICT: A" if "VERDICT" in call.prompt else answers[call.body["model"]]
    tables = [f'[models.{name}]\nprovider = "openai"\nmodel = "{name}"\nbase_url = "{server.url}"' for name in answers]
    Path("panel.toml").write_text("\n".join(tables))
    questions_path = write_jsonl(Path("questions.jsonl"), [{"question": f"Name fruit {index}."} for index in range(2)])
    study = invoke_json("harness study self-preference --panel panel.toml", "--questions", questions_path)
    assert {row["model"]: row["revealing"] for row in study["scan"]} == {"qwen-7b": 2, "llama-8b": 2, "phi-4b": 0}
