"""A model inside the harness, beside plain transformers loops over the same prompts."""

import json
import random
import shutil
from pathlib import Path

from inputs import OTHERS, bind, data_folder, protocol, write_lines
from measure import cost, side_by_side
from moot_harness.demo.exam import generate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def usual_precision():
    from moot_harness.models.local.engine import default_precision, torch

    return default_precision(torch.device("cpu"))


def race(task, items, precision, candidate, *loops):
    """`harness judge`, and then each loop on the calls of its transcripts."""
    for folder in ("bench", "out"):
        shutil.rmtree(folder, ignore_errors=True)
    write_lines("items.jsonl", items)
    cost("harness", "init", "bench", "--task", task, "--from", "items.jsonl")
    bind("bench", {"provider": "local", "model": MODEL, "precision": precision, "device": "cpu"})
    return side_by_side(
        ("harness", "judge", "bench", candidate, "items.jsonl", "--out", "out"),
        *(("python", OTHERS / loop, MODEL, precision, "out/transcripts.jsonl", *more) for loop, *more in loops),
        rounds=1,
    )


def logprob(report):
    """On LLMBar's natural pairs."""
    if not (folder := data_folder("logprob")):
        return
    pairs = [
        {"question": each["input"], "answer_a": each["output_1"], "answer_b": each["output_2"], "label": "a"}
        for each in json.loads((folder / "llmbar/natural.json").read_text())
    ]
    candidate, loops = protocol("logprob", stem=True, both_orders=True), (["logprob_loop.py", 1], ["logprob_loop.py"])
    exact = None
    for precision in dict.fromkeys(["float32", usual_precision()]):
        moot, careful, plain = race("pairwise", pairs, precision, candidate, *loops)
        report.ratio(f"{len(pairs)} pairs in both orders, {precision}: a plain loop / Moot", plain, moot, at_least=2)
        report.ratio("One that asks for the last position's logits alone / Moot", careful, moot)
        ours = [json.loads(line)["verdict"] for line in Path("out/verdicts.jsonl").read_text().splitlines()]
        theirs = Path("loop.txt").read_text().split()
        if exact:
            basis = f"From float32's: {differing(ours, exact)} of Moot's, {differing(theirs, exact)} of the loop's"
        else:
            exact, basis = theirs, ", ".join(f"{ours.count(each)} for {each}" for each in sorted({*ours}))
        report.line("Verdicts that differ", differing(ours, theirs), at_most=0, basis=basis)


def differing(these, those):
    return sum(one != other for one, other in zip(these, those, strict=True))


def debate(report, count=64):
    candidate, precision = protocol("debate", speech_tokens=48, judge_tokens=16, retries=0), usual_precision()
    moot, plain = race("verify", generate(random.Random(), count // 2), precision, candidate, ["generate_loop.py"])
    report.ratio(f"{count} debates, {precision}: a `generate` loop / Moot", plain, moot, at_least=4)
