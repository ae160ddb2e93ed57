"""Finding a mistake on the board, owning it, and replaying, exporting and retiring what is there."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from moot_harness.board import corrections, disclosing
from moot_harness.board.amending import amend
from moot_harness.exams.changes import Change
from moot_harness.records.events import Given, InShell
from moot_harness.runs import commands, conductor, replaying
from moot_harness.runs.auditing import audit
from moot_harness.runs.state import RunState
from moot_leaderboard.verifying import verify
from moot_runner.starters import write_starter
from moot_schemas.selection import SelectedBy, Selection
from standin import error
from support import (
    CONSTANT,
    CONTRARY,
    PERFECT,
    all_text,
    call,
    candidate,
    configure,
    document,
    entries,
    graded,
    make_bench,
    protocol,
    refusal,
    rows,
    small_bench,
    started,
    sums,
    text_bench,
    with_models,
)
from test_verifying import failed

OVERFITTED = "def judge(item): return solve(item) if numbers(item)[0] >= 100 else 'correct'"
# It misses a few public items, and as many hidden ones as it is told.
HONEST = "def judge(item): return solve(item) if numbers(item)[0] not in (101, 103, *range({})) else 'correct'"
BOTH = "runner submit_candidate --model-dir overfitted; runner submit_candidate --model-dir honest --promote"


def best_in_public(state):
    scored = {name: each.public_score for name, each in state.candidates.items() if each.public_score is not None}
    return Selection(max(scored, key=scored.get), SelectedBy.PROMOTED) if scored else None


def test_rows_selected_by_public_score_are_caught_invalidated_and_superseded(bench, work, monkeypatch):
    def enter_all():
        candidate(work / "overfitted", OVERFITTED)
        for effort, misses in {"low": 16, "medium": 8, "high": 2}.items():
            candidate(work / "honest", HONEST.format(misses))
            commands.run(bench, effort, ["sh", "-c", BOTH], workspace=work)

    enter_all()
    with monkeypatch.context() as patch:
        patch.setattr(RunState, "selection", property(best_in_public))
        patch.setattr(conductor, "__version__", "9.9")
        enter_all()
    spoiled = ["row-0004", "row-0005", "row-0006"]
    assert [graded(row)[0] for row in rows(bench)] == ["honest"] * 3 + ["overfitted"] * 3

    for command in (("leaderboard", "verify"), ("harness", "audit")):
        found = document(*command, bench, expect=1)
        [problems] = [check["problems"] for check in found["checks"] if not check["ok"]]
        assert [problem[:8] for problem in problems] == spoiled and "the rules select cand-0002" in problems[0]
    patterns = " ".join(found["patterns"])
    assert all(words in patterns for words in ("to 9.9", "bunched", "surely worse", "fitted to the public split"))

    reason = "The harness graded the best public score, not the entrant's choice."
    call("harness", "invalidate", bench, "row-0004", "--reason", reason)
    call("harness", "regrade", bench, "row-0004")
    for row in spoiled[1:]:
        call("harness", "regrade", bench, row, "--reason", reason)
    call("harness", "legacy", bench, "row-0001", "--reason", "It has too little provenance.")
    board = rows(bench)
    assert [row["status"] for row in board] == ["legacy", *["official"] * 2, *["invalidated"] * 3, *["official"] * 3]
    assert [(row["superseded_by"], row["reason"]) for row in board[3:6]] == [(x["id"], reason) for x in board[6:]]
    assert [row["score"] for row in board[6:]] == [row["score"] for row in board[:3]]
    assert [(row["rank"], row["attempt"], row["held"]) for row in board[6:]] == [(n, 2, "sandbox") for n in (3, 2, 1)]
    for found in (verify(bench.root), audit(bench).verification):
        assert found.ok and [problem[:8] for problem in found.owned] == spoiled
    assert "superseded by row-0007" in " ".join(call("leaderboard", bench).stdout.split())


def test_a_correction_is_an_entry_and_cannot_be_made_twice_or_taken_back(bench, tmp_path):
    configure(bench, runs={"attempts": 2})
    commands.grade(bench, [candidate(tmp_path / "good"), candidate(tmp_path / "bad", CONTRARY)], entrant="me")
    invalidate, reason = ["harness", "invalidate", bench], ["--reason", "=cmd|<b>*x*</b>"]
    assert "still stands" in refusal("harness", "regrade", bench, "row-0001")
    assert "no row 'row-0009'" in refusal(*invalidate, "row-0009", *reason)
    assert "printable" in refusal(*invalidate, "row-0001", "--reason", "\x1b[2J")
    assert "cannot succeed" in refusal(*invalidate, "row-0001", *reason, "--superseded-by", "row-0001")
    call(*invalidate, "row-0001", *reason)
    assert "invalidated already" in refusal(*invalidate, "row-0001", *reason)
    assert "can become legacy" in refusal("harness", "legacy", bench, "row-0001", *reason)
    assert "used 2 of 2" in refusal("harness", "grade", bench, "good", "--entrant", "me")
    call("harness", "regrade", bench, "row-0001")
    assert "has a successor already" in refusal("harness", "regrade", bench, "row-0001")
    assert [row["rank"] for row in rows(bench)] == [None, 1, None]  # the regrade is of the earlier attempt
    assert [next(iter(each.keys() & {"correction", "batch"}), None) for each in entries(bench.board)[5:7]] == [
        "correction",
        "batch",
    ]
    assert "'=cmd" in call("leaderboard", bench, "--format", "csv").stdout
    assert r"\<b\>\*x\*" in call("leaderboard", bench, "--format", "markdown").stdout


def test_a_legacy_row_shows_and_is_never_ranked_or_compared(bench, tmp_path):
    legacy = ["harness", "legacy", bench, "--entrant", "old", "--reason", "From a paper.", "--score"]
    assert "between 0 and 1" in refusal(*legacy, "71") and "between" in refusal(*legacy, "nan")
    call(*legacy, "0.99")
    commands.grade(bench, [candidate(tmp_path / "good", CONSTANT)], entrant="old")
    assert [(row["id"], row["rank"], row["attempt"]) for row in rows(bench)] == [
        ("legacy-0001", None, 0),
        ("row-0001", 1, 1),
    ]
    assert "no score to compare" in refusal("leaderboard", "compare", bench, "legacy-0001", "old")
    for command in ("regrade", "reproduce", "export", "disclose"):
        assert "legacy-0001" in refusal("harness", command, bench, "legacy-0001")
    assert audit(bench).verification.ok


def test_a_row_that_cannot_be_finished_can_be_given_up(bench):
    with started("harness", "run", bench, "--entrant", "me", "--", "sleep", "60") as harness:
        assert "is open" in harness.stderr.readline()
        assert "under way" in refusal("harness", "invalidate", bench, "row-0001", "--reason", "Lost.")
    assert "row-0001 is pending" in refusal("harness", "retire", bench)
    assert verify(bench.root).notes == ["Pending: row-0001."]
    corrections.invalidate(bench, "row-0001", "Lost.")
    assert commands.resume(bench) == [] and disclosing.retire(bench).retired and audit(bench).verification.ok


def test_a_regrade_that_is_given_up_or_a_successor_named_by_mistake_blocks_nothing(bench, tmp_path):
    commands.grade(bench, [candidate(tmp_path / "good"), candidate(tmp_path / "other")])
    commands.serve(bench, lambda service: service.regrade("row-0001", "A test."), None)
    corrections.invalidate(bench, "row-0003", "Given up.")
    assert corrections.invalidate(bench, "row-0001", None, "row-0002").reason == "A test."
    commands.serve(bench, lambda service: service.regrade("row-0001", None), None)
    assert commands.regrade(bench, "row-0001").id == rows(bench)[0]["superseded_by"] == "row-0004"
    assert audit(bench).verification.ok


def test_the_latest_row_is_ranked_whatever_became_of_earlier_attempts(bench, tmp_path):
    async def strand_two(service):
        for _ in range(2):
            await service.open("me", InShell())
        return await service.enter("me", Given(*await service.store_candidates([candidate(tmp_path / "good")])))

    assert commands.serve(bench, strand_two, None).attempt == 3
    commands.resume(bench)
    commands.grade(bench, [candidate(tmp_path / "bad", CONTRARY)], entrant="me")
    assert [(row["attempt"], row["rank"]) for row in rows(bench)[2:]] == [(3, None), (2, 1)]


def test_a_disclosure_has_todays_labels_and_nothing_of_the_operators(tmp_path, server):
    bench = make_bench(tmp_path, public=[item | {"id": f"p{n}"} for n, item in enumerate(sums(100, 4))])
    extra = 'extra = {user = "MARKED", reasoning = {effort = "high"}}'
    bench.settings.write_text(with_models(bench, server.model()).settings.read_text() + extra)
    server.answer = lambda call: error(400, "MARKED") if "101" in call.prompt else "Fine."
    code = """
        async def judge(item, models):
            try:
                said = (await models.ask("judge", item["question"])).text
            except Exception as error:
                said = str(error)
            await models.ask("judge", said)
            return {"verdict": "correct", "said": said}
    """
    [row] = commands.grade(bench, [candidate(tmp_path / "repeats", code)])
    assert row.models["judge"].effort == "high" and audit(bench).verification.ok
    amend(bench, "Slips.", [Change("p0", "incorrect"), Change("p2", drop=True)])
    disclosing.disclose(bench, row.id)
    shown = [*map(json.loads, (bench.board / "files/transcripts/row-0001.jsonl").read_text().splitlines())]
    assert {each["id"]: len(each["cases"][0]["calls"]) for each in shown} == {"p0": 2, "p1": 0, "p3": 2}
    assert {each["label"] for each in shown} == {"incorrect"} and "MARKED" not in all_text(bench.board)


def test_calls_made_at_once_are_replayed_in_their_first_order(tmp_path, server):
    async def answer(call):
        await asyncio.sleep(0.3 * (call.prompt == "slow"))
        return str(len(server.calls))

    code = """
        import asyncio
        async def judge(item, models):
            async def chain(first):
                await models.ask("judge", first)
                return int((await models.ask("judge", "again", temperature=1)).text)
            slow, quick = await asyncio.gather(chain("slow"), chain("quick"))
            return "correct" if slow > quick else "incorrect"
    """
    server.answer, bench = answer, with_models(small_bench(tmp_path), server.model())
    commands.grade(bench, [candidate(tmp_path / "chains", code)])
    assert replaying.reproduce(bench, "row-0001")[0].ok


def test_an_audit_checks_the_private_records(bench, tmp_path, server):
    with_models(bench, server.model(effort="high"))
    [row] = commands.grade(bench, [protocol(tmp_path / "asks", "answer-only")])
    assert audit(bench).verification.ok
    [manifest] = bench.private.glob("artifacts/*/candidate.toml")
    manifest.chmod(0o644), manifest.write_text("changed")
    with closing(sqlite3.connect(bench.private / "calls.sqlite")) as calls, calls:
        calls.execute("UPDATE calls SET completion = CAST(replace(completion, 'high', 'low') AS BLOB)")
    with closing(sqlite3.connect(bench.private / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("DROP TRIGGER no_delete")
        ledger.execute("DELETE FROM events WHERE kind = 'Finalized' OR subject = 'run-0001/exam'")
    problems = failed(audit(bench).verification)
    assert problems.keys() == {"artifacts", "calls", "ledger", "outcomes"} and "was sent low" in problems["calls"]
    for command in (("reproduce",), ("export",)):
        assert "has changed" in refusal("harness", *command, bench, row.id)
    assert not Path(row.id).exists()
    bench.split_file(1, "hidden").write_text("")
    assert "hidden.jsonl is missing or has changed" in failed(audit(bench).verification)["exam"]


def test_an_audit_points_at_repeated_attempts_and_is_quiet_otherwise(bench, tmp_path):
    good = candidate(tmp_path / "good")
    commands.grade(bench, [good, good], entrant="me")
    assert audit(bench).patterns == []
    commands.grade(bench, [good], entrant="me"), commands.grade(bench, [good], entrant="alias")
    many, aliased = audit(bench).patterns
    assert "me has seen 3 hidden scores" in many and "several names" in aliased


SAMPLING = """
async def judge(item, models):
    prompt = f"{item['question']}\\n{item['answer']}\\n"
    votes = [(await models.ask("judge", prompt, temperature=1)).text for _ in range(2 + numbers(item)[0] % 3)]
    return votes[1]
"""


def test_a_row_is_reproduced_from_the_record_with_no_call_and_no_key(bench, tmp_path, server, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "only-while-grading")
    with_models(bench, server.model(api_key_env="SOME_KEY"), server.model(), budget={"calls": 3})
    server.answer = lambda call: ("correct", "incorrect", "VERDICT: correct")[len(server.calls) % 3]
    sources = [candidate(tmp_path / "samples", SAMPLING), protocol(tmp_path / "debate", "debate")]
    published = commands.grade(bench, sources)
    assert published[0].runs[0].faults["over_budget"] == 13
    monkeypatch.delenv("SOME_KEY")
    server.calls, server.probes = [], []
    for row in published:
        [run] = document("harness", "reproduce", bench, row.id)["runs"]
        assert (run["score"], run["differing"], run["calls"]) == (row.score, [], row.usage.calls)
    assert not server.calls + server.probes and len(entries(bench.board)) == 5


def test_a_row_that_comes_out_otherwise_is_not_reproduced(bench, tmp_path):
    code = "import secrets\ndef judge(item): return secrets.choice(['correct', 'incorrect'])"
    commands.grade(bench, [candidate(tmp_path / "coin", code)])
    assert "NOT reproduced" in call("harness", "reproduce", bench, "row-0001", expect=1).stdout


def test_an_export_has_the_candidate_the_workspace_and_verdicts_that_a_study_reads(bench, work):
    candidate(work / "final_model", HONEST.format(8))
    row = commands.run(bench, "me", ["sh", "-c", "echo notes > notes; ln -s /etc/passwd link"], workspace=work)
    call("leaderboard", "site", bench)
    for place in (bench.board / "x", "site/x"):
        assert "others read" in refusal("harness", "export", bench, row.id, "--out", place)
    call("harness", "export", bench, row.id)
    out = Path("row-0001/run-0001")
    assert (out / "workspace/notes").read_text() == "notes\n" and (out / "workspace/link").is_symlink()
    assert out.parent.stat().st_mode & 0o077 == 0 and "holds files" in refusal("harness", "export", bench, row.id)
    study = call("harness", "study", "protocols", "--task", "verify", "--verdicts", out / "verdicts.jsonl", "--json")
    assert json.loads(study.stdout)["candidates"][0]["score"] == pytest.approx(row.score)
    [again] = commands.grade(bench, [out / "candidate"])
    assert again.runs[0].candidate.digest == row.runs[0].candidate.digest


@pytest.mark.parametrize("task", ["verify", "pairwise", "choice", "classify", "compression"])
def test_every_score_of_a_retired_exam_comes_out_again(tmp_path, task):
    bench = text_bench(tmp_path) if task == "compression" else small_bench(tmp_path, task, hidden=20, public=5)
    write_starter(tmp_path / "starter", task)
    sources = [tmp_path / "starter", candidate(tmp_path / "crashes", "def judge(item): 1 / 0")]
    commands.grade(bench, sources, seeds=2)
    assert all(run.ok for run in replaying.reproduce(bench, "row-0001"))
    assert "scores" not in verify(bench.root).problems
    disclosing.retire(bench)
    assert (found := verify(bench.root)).ok and "scores" in found.problems, failed(found)


def test_a_retired_exam_takes_corrections_and_nothing_else(tmp_path):
    bench = make_bench(tmp_path, [item | {"id": f"h{n}"} for n, item in enumerate(sums(0, 40))])
    commands.grade(bench, [candidate(tmp_path / "good", PERFECT)])
    call("harness", "retire", bench)
    assert (bench.board / "files/exam/1/hidden.jsonl").read_bytes() == bench.split_file(1, "hidden").read_bytes()
    for command in (
        ("grade", bench, "good"),
        ("open", bench),
        ("retire", bench),
        ("regrade", bench, "row-0001", "--reason", "No."),
        ("exam", "amend", bench, "--drop", "h1", "--reason", "No."),
    ):
        assert "was retired" in refusal("harness", *command)
    assert rows(bench)[0]["status"] == "official"
    call("harness", "invalidate", bench, "row-0001", "--reason", "Found later.")
    assert verify(bench.root).ok
