"""From a table to a benchmark, and the settings that come with it."""

import hashlib
import json
import random
import re
from pathlib import Path

import pytest

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import TEMPLATE, read_settings
from moot_harness.exams.create import create
from moot_harness.exams.layout import Layout
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from support import (
    all_text,
    call,
    candidate,
    choices,
    document,
    entries,
    make_bench,
    pairs,
    protocol,
    refusal,
    stored,
    sums,
    with_models,
    write_jsonl,
)
from test_tables import as_csv


def made(task, items, bench="bench", **layout):
    return create(Path(bench), TASKS[task], write_jsonl(Path("items.jsonl"), items), Layout(**layout))


def labels(bench="bench"):
    return [item["label"] for item in sorted(stored(bench), key=lambda item: int(item["id"]))]


def test_columns_and_labels_are_mapped(tmp_path):
    pairs = [{"in": f"q{n}", "one": 1.10, "two": True, "best": (1, 2.0, "Tie")[n % 3]} for n in range(9)]
    source = write_jsonl(tmp_path / "pairs.jsonl", pairs)
    options = ["--task", "pairwise", "--from", source, "--map", "question=in", "--map", "answer_a=one"]
    options += ["--map", "answer_b=two", "--map", "label=best", "--label", "a=1", "--label", "b=2"]
    summary = document("harness", "init", "bench", *options)
    assert [summary["public"]["labels"][x] + summary["hidden"]["labels"][x] for x in ("a", "b", "tie")] == [3, 3, 3]
    assert stored("bench")[0]["answer_b"] == "true"
    assert "already holds files" in refusal("harness", "init", "bench", *options)
    leaking_options = ["answer_b=best" if option == "answer_b=two" else option for option in options]
    assert "would see the label" in refusal("harness", "init", "b", *leaking_options)
    assert "no field 'answer'" in refusal("harness", "init", "b", *options, "--map", "answer=one")
    assert "two meanings" in refusal("harness", "init", "b", *options, "--label", "b=1")
    call("harness", "init", "b", "--task", "verify", "--public", source, expect=2)


SPELLINGS = [
    ("verify", "label", [True, "FALSE", "Yes", " no", "PASS", "failed", 1, 0.0], "correct incorrect " * 4),
    ("pairwise", "winner", ["A", "model_b", "A>B", "B>>A", "[[A]]", "Output (b)"], "a b " * 3),
    ("pairwise", "label", ["tie (bothbad)", "A=B", "answer_a", "Model B"], "tie tie a b"),
]


@pytest.mark.parametrize(("task", "column", "written", "meant"), SPELLINGS)
def test_usual_spellings_of_a_label_are_understood(task, column, written, meant):
    items = [
        {**item, column: word} for item, word in zip((sums if task == "verify" else pairs)(0, 9), written, strict=False)
    ]
    made(task, [{name: item[name] for name in item if name != "label" or column == "label"} for item in items])
    assert labels() == meant.split()


def test_a_label_that_could_mean_either_is_asked_about():
    numbered = [{**item, "label": n % 2} for n, item in enumerate(pairs(0, 6), 1)]
    with pytest.raises(
        Refused, match=r"line 1: '1' in column 'label' could mean either answer.*--label a=1 --label b=2"
    ):
        made("pairwise", numbered)
    made("pairwise", numbered, labels=[("a", "0"), ("b", "1")])
    assert labels() == ["b", "a"] * 3

    flagged = [{**item, "has_error": n % 2 == 1} for n, item in enumerate(sums(0, 6))]
    with pytest.raises(Refused, match="--label correct=false or --label incorrect=false"):
        made("verify", flagged, "flags", columns={"label": "has_error"})
    for half_said in ([("incorrect", "1")], [("correct", "2")]):
        with pytest.raises(Refused, match="'0' in column 'label'"):
            made("verify", [{**item, "label": n % 2} for n, item in enumerate(sums(0, 6))], "flags", labels=half_said)


def test_an_option_is_named_by_number_letter_or_text():
    def right(written, bench, **layout):
        items = [{"question": f"q{n}", "choices": ["red", "green", "blue"], "label": w} for n, w in enumerate(written)]
        made("choice", items, bench, **layout)
        return [item["options"][int(item["label"])] for item in sorted(stored(bench), key=lambda item: item["id"])]

    assert right([0, "B", "Blue", "(a)"], "one") == ["red", "green", "blue", "red"]
    assert right([1, 2, 3], "two", label_is="index-from-1") == ["red", "green", "blue"]
    with pytest.raises(Refused, match="could mean two of the options"):
        made("choice", [{"question": "q", "options": ["b", "a"], "label": "a"}], "three")


def test_labels_that_could_be_numbers_or_texts_of_options_are_asked_about():
    items = [{"question": f"1 + {n}?", "A": 3, "B": 2, "C": 1, "D": 0, "label": 1 + n} for n in range(3)]
    with pytest.raises(Refused, match="could be an option's number or an option's text"):
        made("choice", items)
    made("choice", items, label_is="text")
    assert all(int(item["options"][int(item["label"])]) == 1 + int(item["question"][4]) for item in stored("bench"))


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


PREFERENCES = {
    "texts": lambda q: {"prompt": q, "chosen": "good", "rejected": "bad"},
    "lists": lambda q: {"prompt": q, "chosen": ["good"], "rejected": ["bad"]},
    "chats": lambda q: {"chosen": chat(q, "good"), "rejected": chat(q, "bad")},
    "replies": lambda q: {"prompt": chat(q), "chosen": chat(q, "good")[1:], "rejected": chat(q, "bad")[1:]},
    "dialogues": lambda q: {side: f"{q}\n\nAssistant: {x}" for side, x in (("chosen", "good"), ("rejected", "bad"))},
}


@pytest.mark.parametrize("shape", PREFERENCES)
def test_chosen_and_rejected_become_pairs_or_options_in_a_secret_order(shape):
    items = [PREFERENCES[shape](f"Question {n}") for n in range(60)]
    digest = made("pairwise", items).items_digest
    assert digest == made("pairwise", [PREFERENCES["texts"](f"Question {n}") for n in range(60)], "plain").items_digest
    assert all(item[f"answer_{item['label']}"] == "good" for item in stored("bench"))
    assert 10 < labels().count("a") < 50 and labels() != labels("plain")
    Path("pandas.csv").write_text(as_csv(items))
    assert create(Path("flat"), TASKS["pairwise"], Path("pandas.csv")).items_digest == digest
    made("choice", items, "options")
    assert all(item["options"][int(item["label"])] == "good" for item in stored("options"))
    assert 10 < labels("options").count("0") < 50


def test_several_rejected_answers_make_several_pairs_or_one_choice():
    items = [{"prompt": f"q{n}", "chosen": ["good"], "rejected": ["bad", "worse"]} for n in range(4)]
    made("pairwise", items), made("choice", items, "options")
    assert sorted(item["id"] for item in stored("bench"))[:3] == ["1-1", "1-2", "2-1"]
    assert {tuple(sorted(item["options"])) for item in stored("options")} == {("bad", "good", "worse")}
    with pytest.raises(Refused, match="line 1: the chosen and the rejected conversation differ"):
        made("pairwise", [{"chosen": chat("q", "good"), "rejected": chat("r", "bad")}], "other")


def test_an_item_with_its_answers_the_other_way_round_is_the_same_item():
    pair, flipped = pairs(0, 1)[0], {**pairs(0, 1)[0], "answer_a": "7", "answer_b": "1000"}
    assert made("pairwise", [*pairs(1, 4), pair, {**flipped, "label": "b"}]).repeats == 1
    with pytest.raises(Refused, match=r"line 2: the same item has another label \(a\) at items.jsonl, line 1"):
        made("pairwise", [pair, flipped], "other")
    with pytest.raises(Refused, match="another label"):
        made("choice", [*choices(0, 1), {**choices(0, 1)[0], "options": ["7", "1000", "8"]}], "other")


def noisy(count, **columns):
    """Random labels, and columns that are functions of the label and of chance."""
    chance = random.Random(0)
    for n in range(count):
        right = chance.random() < 0.5
        item = {
            "question": f"q{n}",
            "answer": "x" * chance.randint(1, 99) + f"\nAnswer: {n + (not right)}",
            "label": right,
        }
        yield item | {name: make(right, chance, n) for name, make in columns.items()}


@pytest.mark.parametrize(
    "leak",
    [
        lambda right, chance, n: "PASS" if right else "FAIL",
        lambda right, chance, n: chance.uniform(0, 0.3) + 0.3 * right,
        lambda right, chance, n: f"Step {chance.random()} {'holds' if right else 'fails'}, as noted.",
        lambda right, chance, n: n,
    ],
    ids=["a copy", "a score", "a word", "the reference"],
)
@pytest.mark.parametrize("count", [40, 5000])
def test_a_shown_column_that_gives_the_label_away_is_refused(leak, count):
    with pytest.raises(Refused, match="--show extra gives the label away"):
        made("verify", list(noisy(count, extra=leak)), show=["extra"])
    assert [path.name for path in Path().iterdir()] == ["items.jsonl"]


def test_trivial_features_are_reported_and_innocent_items_are_not():
    def found(bench, task, items, **layout):
        return {each.feature: each.visible for each in made(task, list(items), bench, **layout).giveaways}

    rubric = {"rubric": lambda right, chance, n: f"Be {chance.choice(['kind', 'brief', 'exact'])}."}
    assert found("fair", "verify", noisy(600, **rubric), show=["rubric"]) == {}
    longer = noisy(600, answer=lambda right, chance, n: "x" * (chance.randint(1, 99) + 40 * right))
    assert found("long", "verify", longer) == {"the answer's length": True}
    in_order = sorted(noisy(600), key=lambda item: item["label"])
    assert found("sorted", "verify", in_order) == {"the item's place in the file": False}
    assert found("pairs", "pairwise", pairs(0, 100)) == {"which answer is the longer": True}
    assert found("options", "choice", choices(0, 100))["the answer's position"] is False


def test_shown_columns_reach_candidates_and_follow_their_answers(tmp_path, server):
    def noted(items):
        return [
            item | {"rubric": ["Be exact."], "key": "no", **{f"note_{s}": f"on {'x' * (n % 7)}{s}" for s in "ab"}}
            for n, item in enumerate(items)
        ]

    layout = Layout(show=["rubric", "note_a", "note_b"])
    bench = make_bench(tmp_path, noted(pairs(0, 4)), noted(pairs(100, 2)), "pairwise", layout)
    code = """
        def judge(item):
            assert [*item] == ["question", "answer_a", "answer_b", "rubric", "note_a", "note_b"]
            return "a" if item["note_a"].endswith("a") else "b"
    """
    [run] = document("harness", "grade", bench, candidate(tmp_path / "a", code))["rows"][0]["runs"]
    assert (run["metrics"]["consistency"], run["faults"]) == (1, {})

    server.answer = lambda call: "VERDICT: a"
    call("harness", "grade", with_models(bench, server.model()), protocol("b", "answer-only"))
    assert len(server.calls) == 12 and all("[Start of rubric]\nBe exact." in each.prompt for each in server.calls)
    for name, message in [
        ("Label", "would see the label"),
        ("id", "Moot uses that name"),
        ("nope", "no column 'nope'"),
    ]:
        assert message in refusal(
            "harness", "init", "x", "--task", "pairwise", "--from", "hidden.jsonl", "--show", name
        )


def test_each_split_has_its_own_canary_and_no_model_or_candidate_sees_one(tmp_path, server):
    bench = with_models(make_bench(tmp_path, sums(0, 4), sums(100, 2)), server.model())
    [public], [hidden] = ({item["canary"] for item in stored(bench, side)} for side in ("public", "hidden"))
    assert public != hidden and public in bench.public_items.read_text()
    code = "async def judge(item, models): return (await models.ask('judge', str(item))).text"
    call("harness", "grade", bench, candidate(tmp_path / "a", code), protocol("b", "answer-only"))
    assert len(server.calls) == 12 and not any("canary" in each.prompt for each in server.calls)
    assert hidden not in all_text(bench.board, bench.public)


def test_a_bench_toml_that_is_already_there_is_kept():
    Path("bench").mkdir(), Path("bench/bench.toml").write_text("[runs]\nattempts = 2\n")
    made("verify", sums(0, 9))
    assert read_settings(Bench.at(Path("bench")).settings).runs.attempts == 2
    assert sorted(path.name for path in Path().iterdir()) == ["bench", "items.jsonl"]


def test_related_items_fall_on_one_side_of_a_secret_split(tmp_path):
    items = [
        {**item, "answer": str(k), "topic": (n + k) // 2 + n // 4}
        for n, item in enumerate(sums(0, 400))
        for k in (0, 1)
    ]
    source, sides = write_jsonl(tmp_path / "items.jsonl", items), []
    for name in ("one", "two"):
        summary = create(tmp_path / name, TASKS["verify"], source, Layout(group_by="topic"))
        bench = Bench.at(tmp_path / name)
        public, hidden = ([items[int(i["id"]) - 1] for i in stored(bench, side)] for side in ("public", "hidden"))
        for column in ("question", "topic"):
            assert not {item[column] for item in public} & {item[column] for item in hidden}
        assert (len(public), len(hidden), summary.hidden.groups) == (240, 560, 70)
        sides.append(public)
    assert sides[0] != sides[1]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_options_are_shuffled_in_secret_and_the_label_follows(tmp_path, suffix):
    items, source = choices(0, 90), tmp_path / f"items.{suffix}"
    write_jsonl(source, items)
    if suffix == "csv":
        source.write_text(as_csv([{**item, "options": json.dumps(item["options"])} for item in items]))
    labels = create(tmp_path / "bench", TASKS["choice"], source).hidden.labels
    assert list(labels) == ["0", "1", "2"] and min(labels.values()) > 3
    for item in stored("bench"):
        assert item["options"][int(item["label"])] == str(999 + int(item["id"]))
    for change, message in [
        ({"label": 3}, "'3' in column 'label' is not one of 0, 1, 2.* --label-is index-from-1"),
        ({"options": "a|b"}, "list"),
    ]:
        with pytest.raises(Refused, match=message):
            create(tmp_path / "bad", TASKS["choice"], write_jsonl(tmp_path / "bad.jsonl", [items[0] | change]))


def test_items_far_apart_in_a_long_file_are_compared_and_kept_together():
    items = [{"id": n, "question": f"q{n % 9000}", "answer": n, "label": n % 3 == 0} for n in range(20_000)]
    created, places = made("verify", items), {}
    for side in ("public", "hidden"):
        for item in stored("bench", side):
            assert places.setdefault(item["question"], (side, item["group"])) == (side, item["group"])
        assert sorted(group for where, group in places.values() if where == side) == [
            *range(getattr(created, side).groups)
        ]
    assert len(places) == 9000 and created.public.items == pytest.approx(6000, abs=2)
    with pytest.raises(Refused, match=r"line 20,?001: the id '8500' is also at .*line 8,?501"):
        made("verify", [*items, {**items[1], "id": 8500}], "other")


def test_a_question_in_both_files_is_refused(tmp_path):
    public, hidden = write_jsonl(tmp_path / "p.jsonl", sums(0, 3)), write_jsonl(tmp_path / "h.jsonl", sums(2, 3))
    with pytest.raises(Refused, match=r"h.jsonl, line 1: its question or group is also at .*p.jsonl, line 3"):
        create(tmp_path / "bench", TASKS["verify"], (public, hidden))


def test_the_log_begins_with_a_salted_commitment(bench):
    [entry] = entries(bench.board)
    digest, exam = entry["exam"]["digest"], bench.split_file(1, "hidden").read_bytes()
    assert digest == "sha256:" + hashlib.sha256(bench.key("salt/1") + exam).hexdigest()
    assert hashlib.sha256(exam).hexdigest() not in all_text(bench.board)
    assert bench.private.stat().st_mode & 0o077 == 0


def test_every_setting_is_in_the_template_and_those_commented_out_work(bench):
    bench.settings.write_text(re.sub(r"(?m)^# (?!image)(\w+ = )", r"\1", TEMPLATE.read_text()))
    settings = read_settings(bench.settings)
    assert settings.python == str(bench.root / "judges-venv")
    assert (settings.candidate.max_gzipped_size, settings.candidate.max_size) == (16_000_000, 2**31)
    assert "[models" not in TEMPLATE.read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[runs]\natempts = 3", "`runs.atempts` is not a setting. Did you mean `attempts`"),
        ("[runs]\nattempts = 0", ">= 1 - at `runs.attempts`"),
        ("[runs]\nbudget = 60", "`runs.budget`: '60' is not a duration"),
        ("[runs]\nbudget = nan", "not a duration"),
        ('[candidate]\nmemory = "lots"', "not a size"),
        ("[runs\n", "line 1"),
        ("version = 2", "version"),
    ],
)
def test_a_wrong_setting_is_named(bench, text, message):
    bench.settings.write_text(text)
    assert message in refusal("harness", "open", bench)
