"""No suggestion, default or skipped row changes the labels of an import in silence."""

import json
from pathlib import Path

import pyarrow.parquet
import pytest

from in_process import invoke_command, invoke_json
from moot_harness.tables.columns import Columns
from moot_harness.tables.table import Table
from support import stored, sums, write_jsonl
from test_tables import as_csv, as_xlsx


def import_file(path, task, *options):
    return invoke_json("harness init", "bench", "--task", task, "--from", path, *options)


def import_records(records, task, *options):
    return import_file(write_jsonl(Path("items.jsonl"), records), task, *options)


def get_refusal(source, task, *options):
    path = source if isinstance(source, Path) else write_jsonl(Path("items.jsonl"), source)
    return invoke_command("harness init", "bench", "--task", task, "--from", path, *options, expected_status=1).stderr


def load_items():
    return sorted(stored("bench"), key=lambda item: int(item["id"]))


def get_preferred_answers(item):
    """Return the better and the worse answer of a pairwise `item`."""
    answers = [item["answer_a"], item["answer_b"]]
    return answers if item["label"] == "a" else answers[::-1]


def make_chat(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def make_battles(label_column="winner"):
    return [
        {
            "question_id": index,
            "model_a": "ash",
            "conversation_a": make_chat(f"q{index}", "first"),
            "conversation_b": make_chat(f"q{index}", "second"),
            label_column: ("model_a", "model_b", "tie")[index % 3],
        }
        for index in range(6)
    ]


AS_PREFERENCES = ["--map", "chosen=conversation_a", "--map", "rejected=conversation_b"]
PREFERENCES = [{"prompt": f"q{index}", "chosen": "good", "rejected": "bad"} for index in range(6)]


@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
def test_two_conversations_take_their_label_from_the_winner(file_format):
    path = write_jsonl(Path(f"battles.{file_format}"), make_battles())
    if file_format == "csv":
        path.write_text(as_csv(make_battles()))
    import_file(path, "pairwise")
    rows = [(item["question"], item["answer_a"], item["answer_b"], item["label"]) for item in load_items()]
    assert rows == [(f"q{index}", "first", "second", ("a", "b", "tie")[index % 3]) for index in range(6)]


def test_later_turns_of_a_conversation_are_part_of_its_answer():
    battles = make_battles()
    battles[0]["conversation_a"] += make_chat("Why?", "Because.")
    import_records(battles, "pairwise")
    assert load_items()[0]["answer_a"] == "Assistant: first\n\nUser: Why?\n\nAssistant: Because."


@pytest.mark.parametrize("label_column", ["winner", "humanVerdict", "gewinner"])
def test_positions_mapped_to_chosen_and_rejected_do_not_override_a_label_column(label_column):
    message = get_refusal(make_battles(label_column), "pairwise", *AS_PREFERENCES)
    assert message.endswith(f"add --ignore {label_column}.\n")


def test_a_mapped_label_is_not_dropped_for_chosen_and_rejected():
    message = get_refusal(make_battles(), "pairwise", *AS_PREFERENCES, "--map", "label=winner")
    assert "label, chosen, rejected cannot be combined" in message


@pytest.mark.parametrize("column", ["label", "Preference", "is_swapped", "human vote"])
@pytest.mark.parametrize("task", ["pairwise", "choice"])
def test_a_label_column_beside_chosen_and_rejected_is_refused(task, column):
    assert repr(column) in get_refusal([record | {column: 0} for record in PREFERENCES], task)


def test_the_metadata_of_preferences_is_not_taken_for_a_label():
    metadata = {"chosen_rating": 5, "rejected_label": 1, "label_source": "crowd", "subset": "chat"}
    summary = import_records([record | metadata for record in PREFERENCES], "pairwise")
    assert summary["unused_columns"] == list(metadata)


def test_a_label_column_can_be_ignored_on_purpose():
    summary = import_records(make_battles(), "pairwise", *AS_PREFERENCES, "--ignore", "Winner")
    assert "winner" in summary["unused_columns"]
    assert [get_preferred_answers(item) for item in load_items()] == [["first", "second"]] * 6


@pytest.mark.parametrize("column", ["is_correct", "corrected_label", "goldLabel"])
def test_a_second_label_column_is_refused_even_in_one_late_record(column):
    records = sums(0, 6)
    records[4][column] = "incorrect"
    assert f"--map label=COLUMN, or add --ignore {column}" in get_refusal(records, "verify")


@pytest.mark.parametrize("option", ["--map=label=human_label", "--ignore=label"])
def test_the_operator_chooses_between_two_label_columns(option):
    records = [record | {"human_label": "incorrect", "is_correct": False} for record in sums(0, 6)]
    import_records(records, "verify", option, "--ignore=human_label" if "ignore" in option else "--ignore=is_correct")
    assert {item["label"] for item in load_items()} == {"incorrect"}


@pytest.mark.parametrize("column", ["isBad", "is_toxic"])
def test_true_in_a_column_with_a_negative_name_is_not_read_as_correct(column):
    records = [record | {column: True} for record in sums(0, 6)]
    assert "could mean either" in get_refusal(records, "verify", "--map", f"label={column}")


def test_unused_columns_of_both_files_are_listed():
    public = write_jsonl(Path("public.jsonl"), [record | {"context": "c", "rubric": "r"} for record in sums(0, 4)])
    hidden = write_jsonl(Path("hidden.jsonl"), [record | {"model": "m", "rubric": "r"} for record in sums(9, 4)])
    options = ["--task", "verify", "--public", public, "--hidden", hidden, "--show", "rubric"]
    assert "Unused columns: context, model." in invoke_command("harness init", "text", *options).stdout
    assert invoke_json("harness init", "json", *options)["unused_columns"] == ["context", "model"]


@pytest.mark.parametrize(
    ("task", "header", "expected_advice"),
    [
        ("verify", "question_id,user_prompt,answer,label", "--map question=COLUMN"),
        ("verify", "question,reference_answer,text,label", "--map answer=COLUMN"),
        ("verify", "question,answer,predicted_label", "--map label=COLUMN"),
        ("pairwise", "question,left,right,label", "--map answer_a=COLUMN --map answer_b=COLUMN"),
        ("pairwise", "prompt,chat_1,chat_2", "--map answer_a=COLUMN --map answer_b=COLUMN --map label=COLUMN"),
        ("pairwise", "question,answerB,answerA,label", "--map answer_a=answerA --map answer_b=answerB"),
        ("verify", "questions,answer,lable", "--map question=questions --map label=lable"),
    ],
)
def test_a_column_is_suggested_only_for_a_misspelling(task, header, expected_advice):
    Path("items.csv").write_text(header)
    assert get_refusal(Path("items.csv"), task).endswith(f"as in: {expected_advice}\n")


def test_no_suggestion_swaps_the_models_of_a_verdict_file():
    Path("verdicts.csv").write_text("question_id,judge,model_1,model_2,verdict\n1,x,x,y,a\n1,x,y,x,b\n")
    result = invoke_command("harness study self-preference", "--verdicts", "verdicts.csv", expected_status=1)
    assert "--map model_a=COLUMN --map model_b=COLUMN" in result.stderr


def make_openai_call(city):
    function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
    return {"role": "assistant", "content": "", "tool_calls": [{"id": "call-id", "function": function}]}


def make_anthropic_call(city):
    part = {"type": "tool_use", "id": "call-id", "name": "get_weather", "input": {"city": city}}
    return {"role": "assistant", "content": [{"type": "text", "text": "Checking."}, part]}


TOOL_RESULT = {"role": "tool", "content": "sunny"}
ANTHROPIC_RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call-id", "content": "sunny"}]}
FINAL_REPLY = {"role": "assistant", "content": "It is sunny."}
REPLY_FACTORIES = {
    "last message": lambda city: [make_openai_call(city)],
    "null content": lambda city: [make_openai_call(city) | {"content": None}],
    "earlier message": lambda city: [make_openai_call(city), TOOL_RESULT, FINAL_REPLY],
    "content parts": lambda city: [make_anthropic_call(city), ANTHROPIC_RESULT, FINAL_REPLY],
    "function_call": lambda city: [FINAL_REPLY | {"function_call": {"name": "get_weather", "arguments": city}}],
    "reasoning": lambda city: [FINAL_REPLY | {"reasoning_content": f"They mean {city}."}],
}


@pytest.mark.parametrize("layout", REPLY_FACTORIES)
def test_chats_keep_what_they_differ_in_beside_their_content(layout):
    make_replies = REPLY_FACTORIES[layout]
    records = [
        {"chosen": make_chat(question) + make_replies("Oslo"), "rejected": make_chat(question) + make_replies("Rome")}
        for question in ("q0", "q1")
    ]
    import_records(records, "pairwise")
    item = load_items()[0]
    chosen, rejected = get_preferred_answers(item)
    assert (item["question"], "Oslo" in chosen, "Rome" in rejected) == ("q0", True, True)
    assert "call-id" not in chosen


def test_a_prompt_is_kept_where_the_chats_hold_only_replies():
    steps = [make_openai_call("Oslo"), TOOL_RESULT]
    sides = {"chosen": [*steps, FINAL_REPLY], "rejected": [*steps, FINAL_REPLY | {"content": "It rains."}]}
    import_records([record | sides for record in PREFERENCES], "pairwise")
    assert load_items()[0]["question"].startswith("User: q0\n\nAssistant: Tool call: ")


def test_an_image_in_a_chat_is_refused():
    reply = {"role": "assistant", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}
    assert "content of type 'image_url'" in get_refusal([PREFERENCES[0] | {"chosen": [reply]}], "pairwise")


def write_class_labels(class_names, indices, **fields):
    """Write a Parquet file with the metadata that Hugging Face's `datasets` stores for a `ClassLabel`."""
    records = [{"question": f"q{row}", "label": index, **fields} for row, index in enumerate(indices)]
    features = {
        "question": {"dtype": "string", "_type": "Value"},
        "label": {"names": class_names, "_type": "ClassLabel"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records, metadata=metadata), "items.parquet")
    return Path("items.parquet")


@pytest.mark.parametrize(
    ("task", "class_names", "fields", "expected_labels"),
    [
        ("verify", ["correct", "incorrect"], {"answer": "x"}, ["correct", "incorrect"]),
        ("verify", ["True", "False"], {"answer": "x"}, ["correct", "incorrect"]),
        ("pairwise", ["model_b", "model_a"], {"answer_a": "x", "answer_b": "y"}, ["b", "a"]),
        ("classify", ["spam", "ham"], {"answer": "x"}, ["spam", "ham"]),
    ],
)
def test_parquet_classes_are_read_by_name(task, class_names, fields, expected_labels):
    import_file(write_class_labels(class_names, [0, 1], **fields), task)
    assert [item["label"] for item in load_items()] == expected_labels


@pytest.mark.parametrize(
    ("class_names", "expected_options"),
    [(["A", "B", "C"], ["y", "a"]), (["1", "2", "3"], ["y", "a"]), (["z", "y", "a"], ["z", "y"])],
)
def test_parquet_classes_name_options_by_position_or_by_text(class_names, expected_options):
    import_file(write_class_labels(class_names, [0, 1], options=["y", "a", "z"]), "choice")
    assert [item["options"][int(item["label"])] for item in load_items()] == expected_options


@pytest.mark.parametrize(("index", "message"), [(-1, "is empty"), (2, "holds the class 2, but has 2 class names")])
def test_a_parquet_class_without_a_name_is_refused(index, message):
    path = write_class_labels(["correct", "incorrect"], [0, index], answer="x")
    assert f"row 2: column 'label' {message}" in get_refusal(path, "verify")


def write_rows(rows, file_format):
    path = Path(f"table.{file_format}")
    path.write_bytes(as_xlsx(Sheet=rows) if file_format == "xlsx" else "\n".join(map(",".join, rows)).encode())
    return path


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("rows", "expected_count"),
    [
        ([["debater", "judge"], ["debater", "judge"]], 1),
        ([["debater", "judge", "note"], ["debater", "judge", "baseline"]], 1),
        ([["debater", "judge", "note"], ["debater", "judge", "note"]], 0),
    ],
)
def test_a_row_like_the_header_is_kept_if_it_can_be_a_pairing(rows, expected_count, file_format):
    table = Table(write_rows(rows, file_format), Columns([["debater", "judge"]]))
    assert list(table) == [{"debater": "debater", "judge": "judge"}] * expected_count


LABELLED_ROWS = [["question", "answer", "label"], ["q1", "x", "correct"], ["q2", "x", "incorrect"]]


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_records_above_the_header_are_refused(file_format):
    path = write_rows([["q", "a", "ok"], ["q0", "x", "correct"], *LABELLED_ROWS], file_format)
    assert "2 rows above it look like records" in get_refusal(path, "verify")


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_skipped_title_rows_are_reported(file_format):
    summary = import_file(write_rows([["My exam"], [], *LABELLED_ROWS], file_format), "verify")
    assert f"Skipped 1 row above the header of table.{file_format}." in summary["notes"]
