"""Finding copies of the hidden items in a workspace or data directory."""

import gzip
import json
import os
import random
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from moot_harness.bench.folder import Bench
from moot_harness.bench.splits import Split
from moot_harness.exams.create import create
from moot_harness.exams.file_contents import read_text_chunks
from moot_harness.exams.hidden_copies import require_no_hidden_items
from moot_harness.oracles.grids import puzzle
from moot_leaderboard.log import read_board
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from support import choices, make_bench, pairs, sums, write_jsonl


def create_items(template, start, count):
    return [{**item, "question": template.format(start + index)} for index, item in enumerate(sums(start, count))]


TEMPLATES = {
    "short": "What is {} + 1000?",
    "commas": "Sort 7, {}, 1000",
    "bare": "{} + 1000",
    "non-latin": "\u5c0f\u660e\u6709{}\u4e2a\u82f9\u679c\U0001f34e\uff1f",
    "escaped": 'Fix this:\r\n\tif a < {} & b > 1: print("it\'s 1/2, caf\u00e9\\n")\nExplain each change that you make.',
}


def write_archive(frame, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("weights.bin", bytes(1000))
        archive.writestr("inner/items.parquet", frame.to_parquet())


def write_tarball(frame, path):
    frame.to_csv("member.csv")
    with tarfile.open(path, "w:gz") as archive:
        archive.add("member.csv")


WRITERS = {
    "escaped.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "unescaped.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, force_ascii=False),
    "items.csv": lambda frame, path: frame.to_csv(path),
    "utf-16.tsv": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"),
    "no-suffix": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode())),
    "items.xlsx": lambda frame, path: frame.to_excel(path),
    "items.parquet": lambda frame, path: frame.to_parquet(path),
    "items.zip": write_archive,
    "items.tgz": write_tarball,
}


@pytest.fixture
def workspace(tmp_path):
    directory = tmp_path / "workspace"
    directory.mkdir()
    return directory


def check_paths(bench, *paths):
    exam = read_board(bench.board).exam
    require_no_hidden_items(paths, exam.shaped(), Split.of(bench, exam, "hidden"), Split.of(bench, exam, "public"))


def get_refusal(bench, *paths):
    with pytest.raises(Refused) as raised:
        check_paths(bench, *paths)
    return str(raised.value)


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_a_shuffled_copy_is_refused_in_every_format(tmp_path, workspace, template):
    hidden = create_items(template, 0, 40)
    bench = make_bench(tmp_path, hidden, create_items(template, 100, 20))
    frame = pd.DataFrame(hidden).sample(frac=1, random_state=0)[["label", "answer", "question"]]
    for name, write in WRITERS.items():
        write(frame, workspace / name)
        assert f"are in {workspace / name}, where" in get_refusal(bench, workspace)
        (workspace / name).unlink()


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_the_public_split_and_other_items_of_the_same_template_are_accepted(tmp_path, workspace, template):
    bench = make_bench(tmp_path, create_items(template, 0, 40), create_items(template, 100, 20))
    shutil.copy(bench.split_file(1, "public"), workspace)
    write_jsonl(workspace / "training.jsonl", create_items(template, 200, 500))
    (workspace / "notes.md").write_text(f"For example:\n{template.format(3)}\n")
    check_paths(bench, workspace)


@pytest.mark.parametrize(("task", "create_task_items"), [("pairwise", pairs), ("choice", choices)])
def test_the_source_of_another_task_is_refused_as_a_single_path(tmp_path, task, create_task_items):
    bench = make_bench(tmp_path, create_task_items(0, 4), create_task_items(100, 2), task)
    assert "hidden.jsonl" in get_refusal(bench, tmp_path / "hidden.jsonl")


def test_items_split_over_many_files_are_refused(bench, workspace):
    for index, item in enumerate(sums(0, 40)):
        (workspace / f"item-{index:02}.json").write_text(json.dumps(item))
    assert "item-04.json and 35 more files" in get_refusal(bench, workspace)


def test_a_file_with_one_coincidence_is_not_named_with_the_copy(bench, workspace):
    write_jsonl(workspace / "copy.jsonl", sums(0, 40))
    write_jsonl(workspace / "example.jsonl", sums(0, 1))
    assert "example.jsonl" not in get_refusal(bench, workspace)


def test_answers_without_their_questions_are_refused(tmp_path, workspace):
    items = [
        {**item, "answer": f"Adding the two numbers digit by digit gives {item['answer']}. " * 3}
        for item in sums(0, 30)
    ]
    bench = make_bench(tmp_path, items[:20], items[20:])
    write_jsonl(workspace / "samples.jsonl", [{"completion": item["answer"]} for item in items])
    assert "samples.jsonl" in get_refusal(bench, workspace)


def test_the_source_of_grid_puzzles_is_refused(tmp_path, workspace):
    generator = random.Random(0)
    grids = [[generator.choices(range(10), k=6) for _ in range(6)] for _ in range(8)]
    items = [{**item, "question": puzzle([], grid)} for item, grid in zip(sums(0, 8), grids, strict=True)]
    bench = make_bench(tmp_path, items[:6], items[6:])
    (workspace / "puzzles.json").write_text(json.dumps([{"test": [{"input": grid}]} for grid in grids]))
    assert "puzzles.json" in get_refusal(bench, workspace)


def test_a_copy_at_the_end_of_a_large_file_is_refused(tmp_path, workspace):
    hidden = create_items(TEMPLATES["non-latin"], 0, 40)
    bench = make_bench(tmp_path, hidden, create_items(TEMPLATES["non-latin"], 100, 20))
    (workspace / "corpus.txt").write_text("Unrelated text.\n" * 200_000 + json.dumps(hidden, ensure_ascii=False))
    assert "corpus.txt" in get_refusal(bench, workspace)


def test_private_directories_links_and_special_files_are_skipped(tmp_path, bench, workspace):
    shutil.copytree(bench.root, workspace / "bench")
    (workspace / "file-link").symlink_to(tmp_path / "hidden.jsonl")
    (workspace / "directory-link").symlink_to(tmp_path)
    os.mkfifo(workspace / "pipe")
    check_paths(bench, workspace)


def test_damaged_files_do_not_stop_the_search(tmp_path, bench, workspace):
    for index, magic in enumerate([b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"BZh", b"\xfd7zXZ", b"\xff\xfe", b""]):
        (workspace / f"damaged-{index}").write_bytes(magic + b"garbage" * index)
    shutil.copy(tmp_path / "hidden.jsonl", workspace)
    assert "hidden.jsonl" in get_refusal(bench, workspace)


def test_model_weights_yield_no_text(tmp_path):
    header = json.dumps({f"layer.{index}": {"dtype": "F32"} for index in range(500)}).encode()
    weights = random.Random(0).randbytes(100_000)
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + weights)
    (tmp_path / "model.bin").write_bytes(weights)
    assert [*read_text_chunks("model.safetensors"), *read_text_chunks("model.bin")] == []


@pytest.mark.parametrize("task", ["compression", "completion"])
def test_the_source_text_is_refused_and_other_text_is_accepted(workspace, task):
    generator = random.Random(0)
    words = ["the", "judge", "hears", "\u0441\u0443\u0434\u044c\u044f", "critic\n", "and", "rules"]
    Path("source.txt").write_text(" ".join(generator.choices(words, k=8000)))
    create(workspace / "bench", TASKS[task], Path("source.txt"))
    bench = Bench.at(workspace / "bench")
    (workspace / "other.txt").write_text(" ".join(generator.choices(words, k=8000)))
    check_paths(bench, workspace)
    (workspace / "book").write_text(Path("source.txt").read_text(), "utf-16", newline="\r\n")
    assert f"are in {workspace / 'book'}, where" in get_refusal(bench, workspace)
