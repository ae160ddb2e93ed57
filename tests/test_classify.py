"""The classify task, from the operator's own labels to the board."""

from pathlib import Path

import pytest

from support import call, candidate, document, make_bench, play, protocol, rated, refusal, with_models, write_jsonl


def init(labels, *options, **expecting):
    items = [{"question": f"q{n}", "answer": "a", "label": label} for n, label in enumerate(labels * 4)]
    arguments = [
        "harness",
        "init",
        "bench",
        "--task",
        "classify",
        "--from",
        write_jsonl(Path("a.jsonl"), items),
        *options,
    ]
    if expecting:
        return refusal(*arguments)
    call(*arguments)
    [exam] = document("leaderboard", "show", "bench")["exams"]
    return exam["classes"], exam["ratings"]


@pytest.mark.parametrize(
    ("labels", "options", "classes", "ratings"),
    [
        (["Safe", "UNSAFE", "safe ", "Off  topic"], [], ["off topic", "safe", "unsafe"], False),
        ([1, 2.0, "4"], [], list("12345"), True),
        ([0, 1], [], ["0", "1"], False),
        ([0, 3, 10], ["--ratings", "0-10"], [str(n) for n in range(11)], True),
        ([1, 2, 3], ["--classes", "3,2,1"], list("321"), False),
        (["y", "n"], ["--label", "kept=y", "--label", "cut=n"], ["cut", "kept"], False),
    ],
)
def test_classes_and_ratings_come_from_the_file_or_the_operator(labels, options, classes, ratings):
    assert init(labels, *options) == (classes, ratings)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1, 2], [], "--ratings 0-2 if so, else --classes 0,1,2"),
        ([1, 6], ["--ratings", "1-5"], "line 2: '6' in column 'label' is not one of 1, 2, 3, 4, 5"),
        ([f"kind {n}" for n in range(30)], [], "line 21: column 'label' has over 20 different labels"),
        ([1, 2, "about 3"], [], "line 3: 'about 3' in column 'label' comes after '1'"),
        (["good", "bad", "#N/A"], [], "line 3: '#N/A' in column 'label' is neither a name nor a whole number"),
        (["one"], [], "needs 2 to 20 different classes"),
    ],
)
def test_unclear_classes_are_asked_about(labels, options, message):
    assert message in init(labels, *options, refused=True)


def test_perfect_constant_near_and_contrary_raters(tmp_path):
    bench = make_bench(tmp_path, rated(0, 250), rated(1000, 10), "classify")
    raters = {
        "perfect": "float(item['answer'])",
        "constant": "3",
        "near": "min(int(item['answer']) + 1, 5)",
        "contrary": "6 - int(item['answer'])",
        "faulty": "7",
    }
    folders = [candidate(tmp_path / name, f"def judge(item): return {code}") for name, code in raters.items()]
    board = {row["entrant"]: row for row in document("harness", "grade", bench, *folders)["rows"]}
    assert [row["score"] for row in board.values()] == pytest.approx([1, 0, 0.8, -1, -1])
    assert board["contrary"]["ci"][0] == -1 and 0.9 < board["perfect"]["ci"][0] < 1
    [near] = board["near"]["runs"]
    assert (near["metrics"]["accuracy"], near["confusion"]["2"]) == (0.2, {"1": 0, "2": 0, "3": 50, "4": 0, "5": 0})
    assert document("leaderboard", "compare", bench, "perfect", "contrary")["ci"][1] == 2


def test_the_starter_and_a_protocol_work_and_a_small_exam_publishes_no_table(tmp_path, server):
    def sorted_out(items):
        return [{**item, "label": ("even (so far)", "odd")[n % 2]} for n, item in enumerate(items)]

    bench = with_models(
        make_bench(tmp_path, sorted_out(rated(0, 6)), sorted_out(rated(100, 4)), "classify"), server.model()
    )
    row, printed = play(bench, "runner new a; runner submit_candidate --model-dir a --promote; runner status")
    assert (row["runs"][0]["faults"], row["runs"][0]["confusion"]) == ({}, None)
    assert "The labels are even (so far), odd." in printed and "Label \\ verdict" in printed

    server.answer = lambda call: "VERDICT: **Odd**" if int(call.prompt.split()[5]) % 2 else "VERDICT: even (so far)."
    assert document("harness", "grade", bench, protocol("b", "answer-only"))["rows"][0]["score"] == 1
    assert "fits the answer to the question: even (so far) or odd?" in server.calls[0].prompt
