"""Published data sets, from the file to the board. They are found through MOOT_DATA."""

import json
import zlib
from pathlib import Path

import pytest

from moot_harness.bench.folder import Bench
from support import ROOT, call, candidate, configure, document, grade_candidate, play, refusal, rows, stored


def enter_examples(task):
    for folder in sorted((ROOT / "examples" / task).iterdir()):
        play("bench", f"sh enter.sh {task}/{folder.name}", workspace=ROOT / "examples", entrant=folder.name)
    board = {row["entrant"]: row for row in rows("bench")}
    assert len(board) >= 3
    assert all(row["status"] == "official" and not row["runs"][0]["faults"] for row in board.values())
    return board


def test_gsm8k_as_verify(data):
    made = document("harness", "init", "bench", "--task", "verify", "--from", data / "gsm8k" / "solutions.jsonl")
    public, hidden = made["public"], made["hidden"]
    assert (public["items"] + hidden["items"], public["groups"] + hidden["groups"], made["repeats"]) == (5276, 1319, 8)
    assert public["labels"]["correct"] + hidden["labels"]["correct"] == 2001
    assert "reference" not in json.loads(Path("bench/public/items.jsonl").read_bytes().splitlines()[0])
    board = enter_examples("verify")
    share = hidden["labels"]["correct"] / hidden["items"]
    assert board["always-correct"]["score"] == pytest.approx(share / (1 + share))
    assert board["arithmetic-checker"]["ci"][0] > 0.5 and board["always-correct"]["rank_range"] == [3, 3]


def test_llmbar_as_pairwise_and_gpt4s_published_score(data, tmp_path):
    folder = data / "llmbar"
    call(
        "harness",
        "init",
        "bench",
        "--task",
        "pairwise",
        "--public",
        folder / "gptinst.json",
        "--hidden",
        folder / "natural.json",
    )
    assert enter_examples("pairwise")["first-slot"]["score"] == 0.5

    pairs = {name: json.loads((folder / f"{name}.json").read_bytes()) for name in ("gptinst", "natural")}
    replay = []
    for record in map(json.loads, (folder / "recorded.jsonl").read_bytes().splitlines()):
        if record["candidate"] == "GPT-4/Vanilla" and record["subset"] in pairs:
            pair = pairs[record["subset"]][int(record["id"].rpartition("-")[2])]
            shown = [pair["output_1" if side == "a" else "output_2"] for side in record["order"]]
            slot = record["verdict"] and "ab"[record["order"].index(record["verdict"])]
            replay.append([pair["input"], *shown, slot])
    code = """
        import json
        said = {tuple(shown): slot for *shown, slot in json.load(open("replay.json"))}
        def judge(item): return said[item["question"], item["answer_a"], item["answer_b"]]
    """
    row = grade_candidate("bench", candidate(tmp_path / "replay", code, **{"replay.json": json.dumps(replay).encode()}))
    assert (row["score"], row["runs"][0]["metrics"]["right_in_both_orders"]) == (0.955, 0.93)
    assert row["public_score"] == pytest.approx(0.86413, abs=1e-5)


@pytest.mark.parametrize(("name", "first"), [("natural", 42), ("gptinst", 45), ("neighbor", 75)])
def test_the_llmbar_files_import_as_they_are(data, name, first):
    made = document("harness", "init", "bench", "--task", "pairwise", "--from", data / "llmbar" / f"{name}.json")
    assert made["public"]["labels"]["a"] + made["hidden"]["labels"]["a"] == first
    # In the two adversarial sets the worse answer is nearly always the longer.
    assert [each["feature"] for each in made["giveaways"]] == ["which answer is the longer"] * (name != "natural")


def build(*options):
    return json.loads(call("harness", "exam", "build", "--json", "bench", *options).stdout)


def test_humaneval_samples_pass_as_often_as_published(data):
    folder = data / "humaneval"
    files = ["--tasks", folder / "problems.jsonl", "--answers", folder / "samples.jsonl"]
    built = build("--oracle", "python-tests", *files, "--time-limit", "0.5s")
    assert (built["answers"], built["tasks"], built["repeats"], built["left_out"]) == (3280, 164, 486, [])
    # One more sample is right if torch, which it imports and does not use, is there and loads in time.
    assert sum(item["label"] == "correct" for item in stored("bench") if item["id"] != "HumanEval/116#1") == 723


def test_every_gsm8k_label_is_reproduced_and_its_reference_cannot_be_shown(data):
    source = data / "gsm8k" / "solutions.jsonl"
    built = build("--oracle", "final-answer", "--tasks", source)
    assert (built["marks"], built["correct"], built["wrong_marks"], built["left_out"]) == (5276, 2001, [], [])
    assert "gives the label away" in refusal(
        "harness", "init", "b", "--task", "verify", "--from", source, "--show", "reference"
    )


@pytest.mark.slow
def test_the_wrong_marks_in_mbpp_are_found_and_mended(data):
    source = data / "mbpp" / "solutions.jsonl"
    built = build("--oracle", "python-tests", "--tasks", source)
    assert (built["answers"], built["correct"], len(built["wrong_marks"])) == (397, 324, 6)

    call("harness", "init", "marked", "--task", "verify", "--from", source, "--map", "id=name")
    checking = ["harness", "exam", "check", "marked", "--oracle", "python-tests", "--tasks", source, "--json"]
    doubts = json.loads(call(*checking, "--out", "queue.csv", expect=1).stdout)["doubts"]
    assert {f"{doubt['id']}#1" for doubt in doubts} == {each["id"] for each in built["wrong_marks"]}
    call("harness", "exam", "amend", "marked", "--from", "queue.csv", "--reason", "The tests say otherwise.")
    assert sum(item["label"] == "correct" for item in stored("marked", version=2)) == 324


def test_arc_builds_with_a_proposer(data, server):
    """The stand-in knows every output. It gives about half of them, and for the rest it changes one cell."""
    folder, outputs = data / "arc-agi-2", {}
    for pair in (pair for path in folder.glob("*/*.json") for pair in json.loads(path.read_bytes())["test"]):
        outputs["\n".join(" ".join(map(str, row)) for row in pair["input"])] = pair["output"]

    def propose(call):
        given = call.prompt.partition("Test input:\n")[2].partition("\n\n")[0]
        (corner, *rest), *below = outputs[given]
        return f"The output is:\n```json\n{[[(corner + zlib.crc32(given.encode()) % 2) % 10, *rest], *below]}\n```"

    server.answer = propose
    Path("bench").mkdir()
    configure(Bench(Path("bench")), **{"models.proposer": server.model()})
    built = build("--oracle", "grid", "--tasks", folder, "--propose", "1")
    assert (built["answers"], built["public"]["groups"] + built["hidden"]["groups"]) == (167, 120)
    assert built["correct"] == sum(1 - zlib.crc32(given.encode()) % 2 for given in outputs)
