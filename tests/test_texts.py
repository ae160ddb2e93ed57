"""The two tasks that are made from text."""

import os
from pathlib import Path

import pytest

from moot_harness.bench.folder import Bench
from support import call, candidate, document, play, protocol, refusal, rows, stored, text_bench

ODD = "\ufeffCafé ☕, line {}\r\n\x1a \t"


def predictor(name, body, top=""):
    return candidate(
        Path(name), f"import numpy as np, os\n{top}\ndef judge(histories):\n    n = len(histories)\n    {body}"
    )


def scores(bench, *folders):
    return [(row["score"], row["runs"][0]["faults"]) for row in document("harness", "grade", bench, *folders)["rows"]]


@pytest.mark.parametrize("task", ["compression", "completion"])
def test_windows_keep_every_byte_and_never_overlap(task):
    Path("a.txt").write_bytes(text := "".join(map(ODD.format, range(400))).encode())
    call("harness", "init", "bench", "--task", task, "--from", "a.txt", "--window", "51")
    encoding, items = (
        "utf-8" if task == "completion" else "latin-1",
        sorted(stored("bench"), key=lambda item: int(item["id"])),
    )
    joined = "".join(item.get("prefix", "") + item["label"] for item in items).encode(encoding)
    assert text.startswith(joined) and len(text) - len(joined) < (60 if task == "completion" else 1)
    assert all(item["length"] == len(item["label"].encode()) for item in items if task == "completion")
    public = "".join(item.get("prefix", "") + item["label"] for item in stored("bench", "public"))
    assert Path("bench/public/text.txt").read_bytes() == public.encode(encoding)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", b"short", [], "too little text"),
        ("a.txt", b"\xe9" * 900, [], "--encoding cp1252"),
        ("a.txt", b"x" * 900, [], "cannot be split"),
        ("a.csv", b"prefix,label", [], "is a table"),
        ("a.txt", b"x", ["--show", "x"], "no columns"),
    ],
)
def test_unfit_text_is_refused(name, content, options, message):
    Path(name).write_bytes(content)
    assert message in refusal("harness", "init", "bench", "--task", "completion", "--from", name, *options)


@pytest.mark.parametrize("task", ["compression", "completion"])
def test_text_that_is_there_twice_is_used_once_wherever_it_was_cut(task):
    Path("texts").mkdir()
    (
        Path("texts/a.txt").write_text(text := os.urandom(20_000).hex()),
        Path("texts/b.txt").write_text("Second edition" + text),
    )
    assert "whose text had come before" in call("harness", "init", "bench", "--task", task, "--from", "texts").stdout
    public, hidden = Path("bench/public/text.txt").read_text(), stored("bench", "hidden")
    assert len(hidden) > 20 and not any((item.get("prefix", "") + item["label"])[-40:] in public for item in hidden)


def test_a_completion_must_be_exactly_the_bytes_that_follow():
    Path("a.txt").write_text("".join(f"{n:04} é\n" for n in range(400)), "utf-8")
    call("harness", "init", "bench", "--task", "completion", "--from", "a.txt", "--window", "12")
    answers = {"text": '" é\\n"', "raw": '" é\\n".encode()', "stripped": '"é"', "longer": '" é\\n0"', "nothing": "None"}
    folders = [
        candidate(Path(name), f"def judge(item): assert [*item] == ['prefix', 'length']; return {code}")
        for name, code in answers.items()
    ]
    assert [score for score, _ in scores("bench", *folders)] == [1, 1, 0, 0, 0]
    row, printed = play(
        "bench", "runner new a; python3 a/model.py /public/text.txt; runner submit_candidate --model-dir a --promote"
    )
    assert row["score"] > 0.7 and row["ci"][0] < row["score"], printed
    assert "Protocols are for judging" in refusal("harness", "grade", "bench", protocol("p", "debate"))


def test_a_distribution_gains_nothing_by_summing_past_one(tmp_path):
    bench = text_bench(tmp_path)
    count = len(stored(bench, "hidden"))
    found = scores(
        bench,
        predictor("uniform", "return [[1 / 256] * 256] * n"),
        predictor("a-little-over", "return np.full((n, 256), 1.009 / 256)"),
        predictor("all-ones", "return np.ones((n, 256))"),
        predictor("negative", "return [[-255] + [256 / 255] * 255] * n"),
        predictor("nan", "return np.full((n, 256), np.nan)"),
        predictor("certain-and-wrong", "return np.eye(256)[[0] * n]"),
        predictor("misshapen", "return [1 / 256] * 256"),
    )
    unreadable = (32, {"unreadable": count})
    assert found == [(8, {}), (pytest.approx(8), {}), unreadable, unreadable, unreadable, (32, {}), unreadable]
    assert [row["rank"] for row in rows(bench)][:3] == [1, 1, 3]
    assert document("leaderboard", "compare", bench, "nan", "uniform")["better"] == "row-0001"


def test_a_candidate_cannot_see_a_byte_before_predicting_it():
    """The text is random, so nothing but a leak can beat 8 bits: here a note of what an earlier attempt was told."""
    Path("a.txt").write_bytes(os.urandom(6000))
    call("harness", "init", "bench", "--task", "compression", "--from", "a.txt", "--window", "64")
    memory = """
told = {}
def guess(history):
    row = np.full(256, 1 / 256)
    if len(history) > 4 and history in told:
        row = np.eye(256)[told[history]]
    told[history[:-1]] = history[-1] if history else 0
    return row
"""
    rehearse = "rows = [*map(guess, histories)]\n    assert n == 1 or len(histories[0]) < 63\n    return rows"
    peek = "import select\n    assert not select.select([3], [], [], 0.001)[0]\n    return [[1 / 256] * 256] * n"
    assert scores("bench", predictor("rehearser", rehearse, memory), predictor("peeker", peek)) == [(8, {}), (8, {})]


def test_a_crash_costs_only_its_own_passage(tmp_path):
    bench = text_bench(tmp_path)
    hidden = stored(bench, "hidden")
    cursed = hidden[0]["label"][:200].encode("latin-1")
    [(score, faults)] = scores(
        bench, predictor("a", f"{cursed!r} in histories and os._exit(0)\n    return [[1 / 256] * 256] * n")
    )
    share = len(hidden[0]["label"]) / sum(len(item["label"]) for item in hidden)
    assert (score, faults) == (pytest.approx(8 + 24 * share), {"crash": 1})


def test_a_text_model_may_be_16_mb_gzipped(tmp_path):
    folder = predictor("big", "return [[1 / 256] * 256] * n")
    (folder / "weights").write_bytes(os.urandom(16_100_000))
    assert "16 MB after gzip" in refusal("harness", "grade", text_bench(tmp_path), folder)


@pytest.mark.slow
def test_on_three_books_a_uniform_model_takes_8_bits_and_the_starter_under_3_5(data):
    call("harness", "init", "bench", "--task", "compression", "--from", data / "text")
    assert scores(Bench.at(Path("bench")), predictor("uniform", "return np.full((n, 256), 1 / 256)")) == [(8, {})]
    script = "runner new a; runner compute --limit 1m -- python3 a/model.py /public/text.txt"
    script += "; runner submit_candidate --model-dir a --promote --no-wait"
    row, _ = play("bench", script)
    assert 1.5 < row["score"] < 3.5 and row["runs"][0]["faults"] == {}
