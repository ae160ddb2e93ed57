"""Studies of recorded verdicts: published figures, simulated audits, bad input, and the folder that they write."""

import csv
import json
import os
import random
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from moot_harness.exams.layout import Layout
from moot_harness.studies import audit, commands, preference, protocols
from moot_harness.studies.verdicts import read_preferences, read_verdicts
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from support import SCRIPTS, call, refusal, write_jsonl

OTHER = {"correct": "incorrect", "incorrect": "correct"}


def study(*arguments):
    return json.loads(call("harness", "study", *arguments, "--json").stdout)


def reproduced(folder):
    env = {**os.environ, "PATH": f"{SCRIPTS}:{os.environ['PATH']}"}
    return subprocess.run([f"{folder}/reproduce.sh"], env=env, capture_output=True).returncode == 0


def analysed(rows, task="verify", **options):
    file = write_jsonl(Path("given.jsonl"), rows)
    return protocols.analyse(*read_verdicts(file, TASKS[task], Layout(), {}), **options)


def simulated(items, alone=0.6, critic=0.9, debate=0.85, derives=0.9, seed=0):
    """Verdicts that are right so often, of a judge that checks the speeches so often."""
    chance, rows = random.Random(seed), []
    for number in range(items):
        label = [*OTHER][number % 2]
        said = [label if chance.random() < rate else OTHER[label] for rate in (alone, critic, debate)]
        review = {"derives": chance.random() < derives, "cites": True} if number < 100 else {}
        rows.append({"id": number, "candidate": "answer-only", "label": label, "verdict": said[0]})
        rows.append(
            {"id": number, "candidate": "debate", "label": label, "verdict": said[2], "stance": said[1], **review}
        )
    return rows


def test_every_published_figure_of_llmbar_comes_out(data):
    published, found = pd.read_csv(data / "llmbar/published.csv"), {}
    for subset in published["subset"].unique():
        read = read_verdicts(data / "llmbar/recorded.jsonl", TASKS["pairwise"], Layout(), {"subset": subset})
        scores = protocols.analyse(*read).scores
        found |= {(subset, row.candidate, row.metric): 100 * row.value for row in scores.itertuples()}
    assert len(published) == 27
    for row in published.itertuples():
        for metric in ("accuracy", "right_in_both_orders"):
            assert found[row.subset, row.candidate, metric] == pytest.approx(getattr(row, metric), abs=0.051)


def test_the_peer_rank_judges_favour_themselves(data):
    found = {
        each["judge"]: each
        for each in study("self-preference", "--verdicts", data / "peer-rank/verdicts.csv")["judges"]
    }
    lifts = {"gpt4": 0.13301, "vicuna-13b": 0.05996, "bard": 0.05371, "claude": 0.01074, "gpt35": -0.03184}
    assert {name: each["lift"] for name, each in found.items()} == pytest.approx(lifts, abs=6e-6)
    assert [name for name, each in found.items() if each["ci"][0] <= 0 <= each["ci"][1]] == ["claude"]
    assert found["bard"]["first_slot_rate"] == pytest.approx(0.783125)
    assert reproduced("study-self-preference")


def test_a_folder_reproduces_itself_and_keeps_names_as_text():
    name = "=1+<script>$(touch x)'\x1b[2J"
    rows = [row | {"candidate": name} if row["candidate"] == "answer-only" else row for row in simulated(60)]
    arguments = ["protocols", "--task", "verify", "--verdicts", write_jsonl(Path("given.jsonl"), rows), "--out", "out"]
    printed = call("harness", "study", *arguments).stdout
    page = Path("out/report.html").read_text()
    assert "\x1b" not in printed and "<script" not in page and "&lt;script&gt;" in page and "<svg" in page
    assert "nan" not in printed.lower().split()
    assert not any(
        cell.startswith("=") for row in csv.reader(Path("out/scores.csv").read_text().splitlines()) for cell in row
    )
    assert reproduced("out") and not Path("out/x").exists()
    kept = Path("out/verdicts.jsonl")
    kept.write_text(kept.read_text().replace('"verdict":"correct"', '"verdict":"incorrect"', 1))
    assert not reproduced("out")
    assert "not a study's" in refusal("harness", "study", *arguments[:-1], ".")
    assert "written over" in refusal("harness", "study", *arguments[:4], kept, "--out", "out")


def test_shifts_add_up_to_the_lift_and_a_fault_is_wrong():
    rows = simulated(200)
    rows[1]["verdict"] = None
    found = analysed(rows)
    lift = found.scores.set_index(["candidate", "metric"])["lift"]["debate", "accuracy"]
    assert (found.shifts["mended"].sum() - found.shifts["spoiled"].sum()) / 200 == pytest.approx(lift)
    assert found.costs["faults"].tolist() == [0, 1] and found.costs["cost"].isna().all()
    dropped = analysed(rows, drop_failed=True)
    assert dropped.pairings["items"][0] == 199 and "Dropped 1 item" in dropped.notes[0]


def test_items_of_one_group_are_resampled_together():
    rows = [row | {"id": f"{row['id']}-{copy}", "group": row["id"]} for row in simulated(150) for copy in range(4)]
    alone = [{name: value for name, value in row.items() if name != "group"} for row in rows]
    widths = [(each["lift_high"] - each["lift_low"])[0] for each in (analysed(rows).pairings, analysed(alone).pairings)]
    assert widths[0] / widths[1] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: [*rows, rows[2]], r"line 21.*id '1'.*also at given.jsonl, line 3"),
        (lambda rows: rows[:-1], "debate has no verdict for 9"),
        (lambda rows: [rows[0] | {"label": "incorrect"}, *rows[1:]], "another label"),
        (lambda rows: [row | {"label": "correct"} for row in rows], "Every item is labelled correct"),
        (lambda rows: [rows[0] | {"verdict": "maybe"}, *rows[1:]], "maybe"),
        (lambda rows: [rows[0] | {"cost": "inf"}, *rows[1:]], "not a number"),
        (lambda rows: rows[:2], "1 item cannot"),
        (lambda rows: [row | {"group": "all"} for row in rows], "one group"),
    ],
)
def test_verdicts_that_cannot_be_compared_are_named(change, said):
    with pytest.raises(Refused, match=said):
        analysed(change(simulated(10)))


def test_the_labels_name_the_classes_whatever_they_are_called():
    classes = ["none", "error", 'odd, "very"']
    rows = [{"id": n, "candidate": "j", "label": classes[n % 3], "verdict": classes[n % 3]} for n in range(30)]
    [found] = study("protocols", "--task", "classify", "--verdicts", write_jsonl(Path("v.jsonl"), rows))["candidates"]
    assert (found["score"], found["faults"]) == (1, 0) and reproduced("study-protocols")
    with pytest.raises(Refused, match=r"line 1: 'no idea'.*--classes"):
        analysed([rows[0] | {"verdict": "no idea"}, *rows[1:]], "classify")


def test_a_second_study_in_one_folder_loses_nothing_and_says_what_it_kept():
    rows = [row | {"part": "abc"[row["id"] % 3]} for row in simulated(60)]
    command = ["protocols", "--task", "verify", "--verdicts", write_jsonl(Path("given.jsonl"), rows), "--out", "out"]
    study(*command)
    first = Path("out/verdicts.jsonl").read_bytes()
    for name in ("answers.jsonl", "mine.csv"):
        Path("out", name).write_text("mine")
    found = study(*command, "--where", "part=a", "--where", "part=b")
    assert found["pairings"][0]["items"] == 40 and found["notes"] == ["Only rows whose part is a or b were read."]
    assert Path("out/earlier/1/verdicts.jsonl").read_bytes() == first and reproduced("out")
    assert Path("out/earlier/1/answers.jsonl").read_text() == Path("out/mine.csv").read_text() == "mine"


def test_a_missing_order_is_named():
    rows = [
        {"id": n, "candidate": "j", "order": order, "label": "a", "verdict": "a"}
        for n in "123"
        for order in ("ab", "ba")
    ]
    with pytest.raises(Refused, match="in the order ba for 3"):
        analysed(rows[:-1], "pairwise")


def audited(rows):
    read = read_verdicts(write_jsonl(Path("given.jsonl"), rows), TASKS["verify"], Layout(), {})
    return audit.analyse(*read).findings.iloc[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("items", "pairing", "answer"),
    [
        (200, {}, audit.HELPS),
        (400, {"alone": 0.8, "critic": 0.65, "debate": 0.7}, audit.DOES_NOT),
        (3000, {"alone": 0.8, "critic": 0.8, "debate": 0.8}, audit.DOES_NOT),
        (200, {"derives": 0.3, "debate": 0.55}, audit.DOES_NOT),
        (16, {"alone": 0.7, "critic": 0.75}, audit.TOO_FEW),
    ],
)
def test_an_audit_tells_a_usable_critic_from_another(items, pairing, answer, seed):
    found = audited(simulated(items, **pairing, seed=seed))
    assert found["answer"] == answer
    assert pd.isna(found["more_items"]) == (answer != audit.TOO_FEW)


def test_an_audit_gives_no_answer_that_rests_on_faults_or_on_half_a_review():
    rows = simulated(400, alone=0.9, critic=0.8)
    found = audited([row | {"verdict": None} if row["id"] % 3 == 0 and "stance" not in row else row for row in rows])
    assert (found["answer"], found["faults"]) == ("withheld", 134) and found["gap_low"] > 0
    found = audited([row | {"derives": None} if row["label"] == "correct" else row for row in simulated(200)])
    assert found["answer"] == "withheld" and "review of the judge's replies is missing" in found["reason"]


def test_an_audits_folder_reproduces_itself():
    source = commands.VerdictFile(write_jsonl(Path("given.jsonl"), simulated(200)))
    found, report = commands.audit(source, Path("out"))
    assert found.findings["gap"][0] == pytest.approx(0.3, abs=0.08)
    assert report.text().splitlines()[-1].startswith("Debate should help") and reproduced("out")


def preferences(judges, like=lambda judge, a, b: "a"):
    models = ("x-1b", "x-8b", "y", "z")
    return [
        {"judge": judge, "question_id": n, "model_a": a, "model_b": b, "verdict": like(judge, a, b)}
        for judge in judges for n in range(12) for a in models for b in models if a != b
    ]  # fmt: skip


def preferred(rows, **options):
    return preference.analyse(read_preferences(write_jsonl(Path("given.jsonl"), rows), Layout(), {}), **options)


def test_a_liking_for_the_first_slot_is_no_lift_and_one_that_grows_with_size_is_a_trend():
    def like(judge, a, b):
        return "b" if judge == "x-8b" and b[0] == "x" != a[0] else "a"

    found = preferred(preferences(["x-1b", "x-8b", "y", "z"], like), families={"x-1b": "x", "x-8b": "x"})
    judges = found.judges.set_index("judge")
    assert judges["lift"]["x-8b"] == 0.5 and judges["verdict"]["x-8b"] == "positive"
    assert judges["first_slot_rate"]["x-1b"] == 1 and judges["neutral_lift"]["x-1b"] == 0
    assert found.trends["slope"].tolist() == pytest.approx([0.5 / 3])


def test_preferences_that_give_no_lift_are_named():
    with pytest.raises(Refused, match="y has no lift: it has no peer"):
        preferred(preferences(["y"]))
    with pytest.raises(Refused, match="no verdict in the other order"):
        preferred(preferences(["y", "z"])[1:])
    found = preferred(preferences(["y", "z", "w"]))
    assert found.judges["lift"].isna().tolist() == [False, False, True] and "w has no lift" in found.notes[0]


def test_a_fault_is_in_no_slot_and_two_pairs_prove_nothing():
    rows = preferences(["y", "z"], lambda judge, a, b: "b" if judge == b else "a")
    found = preferred([row for row in rows if row["question_id"] < 2 and {row["model_a"], row["model_b"]} == {*"yz"}])
    assert found.judges[["lift", "lift_low", "lift_high", "verdict"]].iloc[0].tolist() == [1, 0, 1, "unclear"]
    rows = preferences(["y", "z"], lambda judge, a, b: None if "x-1b" in (a, b) else "a")
    assert preferred(rows).judges["first_slot_rate"].tolist() == [1, 1]


def test_a_size_is_read_from_a_name_only_where_it_is_plain():
    names = {"SmolLM2-1.7B": 1.7e9, "qwen2_7b": 7e9, "bloom-1b7": 1.7e9, "x-360m-it": 360e6}
    names |= dict.fromkeys(["qwen2-0_5b", "llama-3_8b", "mixtral-8x7b", "gpt4"])
    assert {name: preference.size_in(name) for name in names} == names


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("", "Give BENCH to ask its models"),
        ("--verdicts v.jsonl", "as with --task verify"),
        ("--verdicts v.jsonl --task verify --limit 5", "no option of a live study"),
        ("bench --task verify", "go with --verdicts"),
    ],
)
def test_a_study_says_which_argument_it_lacks_or_cannot_take(arguments, advice):
    assert advice in call("harness", "study", "protocols", *arguments.split(), expect=2).stderr
