"""An entrant learns nothing from the board that it could use on the same exam."""

import shutil
import subprocess

import pytest

from moot_harness.bench.settings import TEMPLATE
from standin import error
from support import (
    BROKEN,
    CONSTANT,
    call,
    candidate,
    configure,
    document,
    grade_candidate,
    play,
    protocol,
    refusal,
    rows,
    started,
    wait_until,
)

PROMOTE = "runner submit_candidate --model-dir judge --promote"


@pytest.fixture
def bench(bench):
    """A benchmark with the settings that `harness init` writes."""
    shutil.copy(TEMPLATE, bench.settings)
    return bench


def bind_three_models(bench, server):
    tables = {f"models.{name}": server.model(model=name) for name in ("small", "medium", "large")}
    configure(bench, runs={"attempts": 1}, **tables)


def test_a_new_benchmark_allows_one_attempt(bench, tmp_path):
    directory = candidate(tmp_path / "judge")
    grade_candidate(bench, directory)
    assert "judge has used 1 of 1 attempts" in refusal("harness", "grade", bench, directory)


def test_one_prompt_on_three_models_gives_three_ranked_rows(bench, server):
    bind_three_models(bench, server)
    for name in ("small", "medium", "large"):
        grade_candidate(bench, protocol("prompt", "answer-only"), "--role", f"judge={name}")
    assert [(row["models"]["judge"]["model"], row["attempt"], row["rank"]) for row in rows(bench)] == [
        ("small", 1, 1),
        ("medium", 1, 1),
        ("large", 1, 1),
    ]
    assert "used 1 of 1" in refusal("harness", "grade", bench, "prompt", "--role", "judge=small")


def test_two_models_for_one_role_are_refused(bench, server):
    bind_three_models(bench, server)
    roles = ["--role", "judge=small", "--role", "judge=large"]
    result = call("harness", "grade", bench, protocol("prompt", "answer-only"), *roles, expect=2)
    assert "'judge' is given twice" in result.stderr


def test_a_manifest_cannot_take_the_name_of_another_candidate(bench, tmp_path):
    configure(bench, runs={"attempts": 5})
    grade_candidate(bench, candidate(tmp_path / "ada" / "judge"))
    impostor = candidate(tmp_path / "eve" / "judge", CONSTANT)
    assert "belongs to another" in refusal("harness", "grade", bench, impostor)
    assert [row["rank"] for row in rows(bench)] == [1]


def test_a_manifest_cannot_take_the_name_of_a_sandboxed_entrant(bench, work, tmp_path):
    configure(bench, runs={"attempts": 5})
    candidate(work / "judge")
    play(bench, PROMOTE, entrant="ada")
    assert "--entrant" in refusal("harness", "grade", bench, candidate(tmp_path / "ada", CONSTANT))


def test_two_candidates_of_one_command_cannot_share_a_name(bench, tmp_path):
    configure(bench, runs={"attempts": 5})
    directories = [candidate(tmp_path / "ada" / "judge"), candidate(tmp_path / "eve" / "judge", CONSTANT)]
    assert "belongs to another" in refusal("harness", "grade", bench, *directories)


def test_an_edited_candidate_keeps_its_name(bench, tmp_path):
    configure(bench, runs={"attempts": 2})
    grade_candidate(bench, candidate(tmp_path / "judge", CONSTANT))
    assert grade_candidate(bench, candidate(tmp_path / "judge"))["attempt"] == 2


def test_a_graded_candidate_that_does_not_load_uses_no_attempt(bench, tmp_path):
    assert grade_candidate(bench, candidate(tmp_path / "judge", BROKEN))["status"] == "no_artifact"
    assert grade_candidate(bench, candidate(tmp_path / "judge"))["attempt"] == 1


def test_repeating_an_interrupted_grade_finishes_its_row(bench, server):
    bind_three_models(bench, server)
    options = [protocol("prompt", "answer-only"), "--role", "judge=small"]
    working_answer = server.answer
    server.answer = lambda request: working_answer(request) if len(server.calls) < 12 else error(401, "The key expired")
    call("harness", "grade", bench, *options, expect=3)
    [pending_row] = rows(bench)
    assert pending_row["status"] == "pending"

    server.answer = working_answer
    row = grade_candidate(bench, *options)
    assert (row["id"], row["status"], len(rows(bench))) == (pending_row["id"], "official", 1)


def test_a_sandboxed_entrant_that_chooses_nothing_uses_its_attempt(bench):
    play(bench, "true")
    assert "used 1 of 1" in refusal("harness", "run", bench, "--entrant", "me", "--", "true")


def test_a_row_invalidated_while_pending_uses_no_attempt(bench):
    row_id = document("harness", "invite", bench, "--entrant", "ada")["row"]
    call("harness", "invalidate", bench, row_id, "--reason", "The invitation went to the wrong address")
    call("harness", "invite", bench, "--entrant", "ada")
    assert [row["attempt"] for row in rows(bench)] == [1, 1]


def test_a_row_that_was_cut_short_publishes_no_score_of_any_seed(bench, work):
    candidate(work / "judge")
    script = f'{PROMOTE}; if [ "$MOOT_SEED" = 2 ]; then touch promoted; sleep 60; fi'
    arguments = ["--entrant", "me", "--workspace", work, "--seeds", 3, "--", "sh", "-c", script]
    with started("harness", "run", bench, *arguments):
        wait_until((bench.run_folder("run-0002") / "workspace" / "promoted").exists, "the second seed has promoted")
    [row] = document("harness", "resume", bench)["rows"]
    assert (row["status"], row["score"], row["ci"]) == ("provisional", None, None)
    assert [(run["score"], run["metrics"], run["faults"]) for run in row["runs"]] == [(None, {}, {})] * 3
    call("harness", "audit", bench)
    call("harness", "export", bench, row["id"], "--out", "exported")
    call("harness", "retire", bench, "--yes")
    call("leaderboard", "verify", bench)


def test_an_older_ledger_is_refused_before_a_row_opens(bench, tmp_path):
    call("harness", "backup", bench, "--out", "backup")
    grade_candidate(bench, candidate(tmp_path / "first"))
    shutil.copy("backup/private/ledger.sqlite", bench.private)
    message = refusal("harness", "grade", bench, candidate(tmp_path / "second"))
    assert "older than the board" in message
    assert len(rows(bench)) == 1


def test_a_workspace_that_holds_the_source_file_is_refused(bench, work, tmp_path):
    work.mkdir()
    shutil.copy(tmp_path / "hidden.jsonl", work / "all-items.jsonl")
    assert "all-items.jsonl" in refusal("harness", "run", bench, "--entrant", "me", "--workspace", work, "--", "true")
    assert rows(bench) == []


def test_a_data_directory_that_holds_the_source_file_is_refused(bench, tmp_path):
    (tmp_path / "corpus").mkdir()
    shutil.copy(tmp_path / "hidden.jsonl", tmp_path / "corpus")
    configure(bench, candidate={"data": ["../corpus"]})
    assert "hidden.jsonl" in refusal("harness", "grade", bench, candidate(tmp_path / "judge"))


def test_a_workspace_whose_git_history_holds_the_source_file_is_refused(bench, work, tmp_path):
    work.mkdir()
    shutil.copy(tmp_path / "hidden.jsonl", work)
    script = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm data && rm hidden.jsonl"
    subprocess.run(script, shell=True, cwd=work, check=True)
    assert ".git" in refusal("harness", "run", bench, "--entrant", "me", "--workspace", work, "--", "true")


def test_a_workspace_with_an_unrelated_git_history_is_accepted(bench, work):
    candidate(work / "judge")
    script = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm judge"
    subprocess.run(script, shell=True, cwd=work, check=True)
    assert play(bench, PROMOTE)[0]["score"] == 1


def test_adding_an_unrelated_model_renews_no_attempt(bench, server):
    configure(bench, runs={"attempts": 1}, **{"models.judge": server.model()})
    grade_candidate(bench, protocol("prompt", "answer-only"))
    configure(bench, runs={"attempts": 1}, **{"models.judge": server.model(), "models.other": server.model(model="o")})
    assert "used 1 of 1" in refusal("harness", "grade", bench, "prompt")


def test_a_regrade_on_another_model_uses_the_attempt_for_that_model(bench, server):
    bind_three_models(bench, server)
    grade_candidate(bench, protocol("prompt", "answer-only"), "--role", "judge=small")
    call("harness", "regrade", bench, "row-0001", "--reason", "The wrong model", "--role", "judge=large")
    assert "used 1 of 1" in refusal("harness", "grade", bench, "prompt", "--role", "judge=large")
    call("leaderboard", "verify", bench)
