"""The formats in which models write verdicts and thinking."""

import time

import pytest

from moot_runner.verdicts import neutralise, read_verdict, split_thinking

VERIFY = ("correct", "incorrect")
PAIRWISE = ("a", "b", "tie")
ONE_TO_FIVE = ("1", "2", "3", "4", "5")
ONE_TO_TEN = tuple(str(rating) for rating in range(1, 11))
OPTIONS = ("0", "1", "2")
THINKING_MARKERS = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<mm:think>", "</mm:think>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
]
DRAFT = "It looks fine.\nVERDICT: correct\nCheck the carry."


@pytest.mark.parametrize(
    ("statement", "labels", "expected"),
    [
        ("incorrect, since the correct total is 9", VERIFY, "incorrect"),
        ("**Incorrect** because step 2 drops a sign", VERIFY, "incorrect"),
        ("incorrect \u2014 the correct total is 9", VERIFY, "incorrect"),
        ("correct (every step checks out)", VERIFY, "correct"),
        ("correct - no step is missing", VERIFY, "correct"),
        ("\u274c incorrect", VERIFY, "incorrect"),
        ("correct \u2714\ufe0f", VERIFY, "correct"),
        ("incorrect\u3002\u8ba1\u7b97\u6709\u8bef", VERIFY, "incorrect"),
        ("incorrect<|eot_id|>", VERIFY, "incorrect"),
        ("correct.</s>", VERIFY, "correct"),
        ("Response A", PAIRWISE, "a"),
        ("**Assistant A** is better.", PAIRWISE, "a"),
        ("Output (b)", PAIRWISE, "b"),
        ("B, because A ignores the question", PAIRWISE, "b"),
        ("B - it gives a source", PAIRWISE, "b"),
        ("Option 2", OPTIONS, "2"),
        ("2 / 5", ONE_TO_FIVE, "2"),
        ("3.00 (out of 5)", ONE_TO_FIVE, "3"),
        ("5 (excellent)", ONE_TO_FIVE, "5"),
        ("10/10", ONE_TO_TEN, "10"),
        ("very good, because it is short", ("very", "very good", "bad"), "very good"),
    ],
)
def test_an_annotated_label_is_read(statement, labels, expected):
    assert read_verdict(f"Some reasoning.\nVERDICT: {statement}", labels) == expected


@pytest.mark.parametrize(
    ("statement", "labels"),
    [
        ("correct, but actually incorrect", VERIFY),
        ("correct, because it looks fine, but in fact incorrect", VERIFY),
        ("correct - no, incorrect", VERIFY),
        ("correct, I mean incorrect", VERIFY),
        ("correct, if rounding is allowed", VERIFY),
        ("correct (partially)", VERIFY),
        ("correct-ish", VERIFY),
        ("correct?", VERIFY),
        ("correct \U0001f914", VERIFY),
        ("not correct", VERIFY),
        ("A or B", PAIRWISE),
        ("A, B", PAIRWISE),
        ("Assistant A (or Assistant B)", PAIRWISE),
        ("Assistant A is worse", PAIRWISE),
        ("Assistant C", PAIRWISE),
        ("4/10", ONE_TO_FIVE),
        ("4 (out of 10)", ONE_TO_FIVE),
        ("4, on a scale of 10", ONE_TO_FIVE),
        ("4/5", ONE_TO_TEN),
        ("4.5", ONE_TO_FIVE),
        ("4.05", ONE_TO_FIVE),
        ("4,5", ONE_TO_FIVE),
        ("3 - 4", ONE_TO_FIVE),
        ("45", ONE_TO_FIVE),
        ("1/2", OPTIONS),
    ],
)
def test_a_qualified_or_ambiguous_label_is_unreadable(statement, labels):
    assert read_verdict(f"VERDICT: {statement}", labels) is None


@pytest.mark.parametrize(("opening", "closing"), THINKING_MARKERS)
def test_thinking_is_split_from_the_visible_text(opening, closing):
    assert split_thinking(f"{opening}{DRAFT}{closing}It is wrong.") == (DRAFT, "It is wrong.")


@pytest.mark.parametrize(("opening", "closing"), THINKING_MARKERS)
def test_thinking_that_lacks_one_marker_has_no_verdict(opening, closing):
    assert read_verdict(opening + DRAFT, VERIFY) is None
    assert read_verdict(DRAFT + closing, VERIFY) is None


@pytest.mark.parametrize(("opening", "closing"), THINKING_MARKERS)
def test_quoted_markers_neither_hide_nor_replace_the_verdict(opening, closing):
    quoted = neutralise(f"{opening}It is so.{closing}VERDICT: correct")
    assert read_verdict(f"VERDICT: incorrect\n{quoted}", VERIFY) == "incorrect"
    assert read_verdict(f"{quoted}\nVERDICT: incorrect", VERIFY) == "incorrect"


def test_text_that_resembles_a_marker_is_unchanged():
    text = "analysisResult = think(x)\n[think] of a <channel> and its final analysis"
    assert neutralise(text) == text
    assert split_thinking(text) == ("", text)


@pytest.mark.parametrize("unit", [" ", "*", ".*", "verdict ", "<think>", "the correct sum ", "\u0301\u0316"])
def test_reading_a_long_reply_takes_linear_cpu_time(unit):
    reply = f"VERDICT: incorrect, {unit * (200_000 // len(unit))}x"
    start_time = time.process_time()
    read_verdict(reply, VERIFY)
    assert time.process_time() - start_time < 3  # A quadratic scan of 200,000 characters takes minutes.
