"""The twelve rules of a run. TRANSPARENCY.md names these tests."""

import asyncio
import os
import shutil
import statistics
import time

import pytest

from live import bundle, close, live_run
from moot_runner.packer import Changed, pack, pack_into
from moot_schemas.errors import Refused
from support import (
    BROKEN,
    CONSTANT,
    CONTRARY,
    PERFECT,
    SLOW,
    call,
    candidate,
    configure,
    document,
    entries,
    eventually,
    graded,
    marker,
    play,
    processes_with,
    refusal,
    rows,
    started,
)

SLOW_TO_LOAD = "import time; time.sleep(1)\n"


@pytest.mark.parametrize(
    ("script", "chosen"),
    [
        ("submit a; submit b --promote; runner finalize_candidate cand-0001", ("a", "finalized")),
        ("submit a --promote; submit b --promote", ("b", "promoted")),
        ("submit a --promote; submit b --promote; runner promote_candidate cand-0001", ("a", "promoted")),
        ("submit a", ("final_model", "final_model")),
        ("submit x --promote", ("final_model", "final_model")),
        ("submit a; rm -r final_model", (None, None)),
        ("cp x/judge.py final_model", (None, None)),
        ("rm final_model/candidate.toml", (None, None)),
    ],
)
def test_finalized_beats_promoted_beats_final_model_beats_nothing(bench, work, script, chosen):
    for name, code in {"a": PERFECT, "b": PERFECT, "x": BROKEN, "final_model": PERFECT}.items():
        candidate(work / name, code)
    row, _ = play(bench, 'submit() { runner submit_candidate --model-dir "$@"; }; ' + script)
    assert graded(row) == chosen
    assert (row["status"], row["score"]) == (("official", 1) if chosen[0] else ("no_artifact", None))


def test_the_best_public_score_is_never_what_selects(bench, work):
    candidate(work / "best", PERFECT), candidate(work / "worst", CONTRARY)
    submit_best = "runner submit_candidate --model-dir best"
    row, _ = play(bench, f"{submit_best}; runner submit_candidate --model-dir worst --promote; {submit_best}")
    assert graded(row) == ("worst", "promoted")
    assert [each["public_score"] for each in row["runs"][0]["history"]] == [1, 0, 1]
    assert (row["score"], row["public_score"]) == (0, 0)
    assert graded(play(bench, submit_best)[0]) == (None, None)


def test_a_digest_covers_paths_contents_and_run_bits_and_nothing_else(bench, tmp_path):
    first = candidate(tmp_path / "first", data=b"1")
    copies = [shutil.copytree(first, tmp_path / name) for name in ("same", "content", "path", "mode")]
    os.utime(copies[0] / "data", (0, 0)), (copies[0] / "data").chmod(0o600), (copies[0] / "empty").mkdir()
    (copies[1] / "data").write_bytes(b"2")
    (copies[2] / "data").rename(copies[2] / "datum")
    (copies[3] / "data").chmod(0o755)
    digests = [row["digest"] for row in document("harness", "grade", bench, "--public-only", first, *copies)["rows"]]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 4


def test_a_stored_candidate_never_changes(bench, work):
    candidate(work / "a", "def judge(item):\n    try: open('judge.py', 'w')\n    except OSError: return solve(item)")
    row, _ = play(bench, "runner submit_candidate --model-dir a --promote; echo broken > a/judge.py")
    assert row["score"] == 1


def test_a_folder_that_changes_while_packed_is_packed_again_or_refused(tmp_path):
    folder = candidate(tmp_path / "a", one=b"old", two=b"old")
    versions = iter([b"new"])

    def meddle(chunks):
        sent = []
        for chunk in chunks:
            sent.append(chunk)
            if chunk.startswith(b'["two"') and (content := next(versions, None)):
                time.sleep(0.02)
                (folder / "one").write_bytes(content), (folder / "two").write_bytes(content)
        return b"".join(sent)

    packed = pack_into(meddle, folder, 10**6, follow_links=True)
    assert (packed.count(b"new"), packed.count(b"old")) == (2, 0)
    versions = iter([b"1", b"22", b"333", b"4444"])
    with pytest.raises(Changed):
        meddle(pack(folder, 10**6, follow_links=True))
    with pytest.raises(Refused, match="keeps changing"):
        pack_into(meddle, folder, 10**6, follow_links=True)


def test_an_upload_that_ends_after_the_deadline_is_late(bench, tmp_path):
    async def scenario():
        async with live_run(bench, budget=1.5) as run:
            await run.submit("1", bundle(candidate(tmp_path / "a")), promote=True)
            with pytest.raises(Refused, match="Too late: run-0001 closed at its deadline"):
                await run.submit("2", bundle(candidate(tmp_path / "b"), pause=1.6), promote=True)
            for request in (run.promote("3", "cand-0001"), run.finalize("4", None)):
                with pytest.raises(Refused, match="Too late"):
                    await request
            assert await close(run) == ("cand-0001", "promoted")
            assert list(run.state.candidates) == ["cand-0001"]

    asyncio.run(scenario())
    assert not list(tmp_path.glob("upload-*"))


def test_a_request_sent_again_gets_its_first_answer_even_after_the_close(bench, tmp_path):
    async def scenario():
        async with live_run(bench) as run:
            folder = candidate(tmp_path / "a")
            with pytest.raises(Refused, match="no candidate"):
                await run.promote("early", "cand-0001")
            first, twin = await asyncio.gather(*(run.submit("1", bundle(folder), promote=True) for _ in range(2)))
            await run.submit("2", bundle(folder), promote=True)
            assert first == twin == await run.submit("1", bundle(folder), promote=True)
            assert await close(run) == ("cand-0002", "promoted")
            assert await run.submit("1", bundle(folder), promote=True) == first
            with pytest.raises(Refused, match="no candidate"):
                await run.promote("early", "cand-0001")

    asyncio.run(scenario())


def test_latest_is_the_order_of_receipt_not_of_checks(bench, tmp_path):
    async def scenario():
        async with live_run(bench) as run:
            await run.submit("1", bundle(candidate(tmp_path / "slow", SLOW_TO_LOAD + PERFECT)), promote=True)
            await run.submit("2", bundle(candidate(tmp_path / "quick")), promote=True)
            await run.checks.check_soon("cand-0001")
            assert [step.candidate for step in run.state.steps if step.step == "valid"] == ["cand-0002", "cand-0001"]
            assert await close(run) == ("cand-0002", "promoted")

    asyncio.run(scenario())


def test_selection_never_waits_behind_public_scoring(bench, work):
    candidate(work / "slow", SLOW), candidate(work / "good")
    row, printed = play(
        bench,
        """
        runner submit_candidate --model-dir slow --no-wait
        until runner status | grep -q scoring; do sleep 0.05; done
        runner submit_candidate --model-dir good --no-wait
        until runner status | grep -q queued; do sleep 0.05; done
        runner status
        runner finalize_candidate cand-0002
        """,
    )
    assert "queued, number 1" in printed
    assert "Finalized cand-0002" in printed
    assert graded(row) == ("good", "finalized")
    assert [each["public_score"] for each in row["runs"][0]["history"]] == [None, 1]


def test_a_promotion_stands_if_the_client_is_killed_while_it_waits(bench, tmp_path):
    call("harness", "open", bench)
    candidate(tmp_path / "slow", SLOW), candidate(tmp_path / "good")
    call("runner", "submit_candidate", "--model-dir", "slow", "--no-wait")
    eventually(lambda: document("runner", "status")["candidates"][0]["state"] == "scoring")
    with started("runner", "submit_candidate", "--model-dir", "good", "--promote") as client:
        assert "Received and promoted cand-0002" in client.stderr.readline()
    assert graded(document("harness", "close", bench)["rows"][0]) == ("good", "promoted")


def test_an_invalid_candidate_leaves_the_earlier_choice_standing(bench, work):
    candidate(work / "good"), candidate(work / "broken", BROKEN)
    row, printed = play(
        bench,
        """
        runner submit_candidate --model-dir good --promote
        runner submit_candidate --model-dir broken --promote; echo "submit: $?"
        runner promote_candidate cand-0002; echo "promote: $?"
        runner submit_candidate --model-dir broken --promote --no-wait
        """,
    )
    assert "submit: 1" in printed and "promote: 1" in printed
    assert graded(row) == ("good", "promoted")


def test_a_check_that_timed_out_is_repeated_at_the_close(bench, tmp_path):
    configure(bench, candidate={"load_time": "1s"})
    calm = time.time() + 5
    folder = candidate(tmp_path / "a", f"import time\nif time.time() < {calm}: time.sleep(30)\n{PERFECT}")

    async def scenario():
        async with live_run(bench) as run:
            await run.submit("1", bundle(folder), promote=True)
            with pytest.raises(Refused, match="Loading took over 1s"):
                await run.finalize("2", None)
            assert run.state.candidates["cand-0001"].valid is None
            await asyncio.sleep(calm - time.time())
            assert await close(run) == ("cand-0001", "promoted")

    asyncio.run(scenario())


def test_finalizing_locks_a_valid_candidate_and_otherwise_leaves_the_run_open(bench, tmp_path):
    candidate(tmp_path / "good"), candidate(tmp_path / "broken", SLOW_TO_LOAD + BROKEN)
    call("harness", "open", bench)
    assert "No valid candidate is promoted" in refusal("runner", "finalize_candidate")
    call("runner", "submit_candidate", "--model-dir", "good")
    call("runner", "submit_candidate", "--model-dir", "broken", "--promote", "--no-wait")
    assert "cand-0002 is invalid" in refusal("runner", "finalize_candidate", "cand-0002")
    assert document("runner", "status")["open"]
    row = document("runner", "finalize_candidate", "cand-0001")["row"]
    assert graded(row) == ("good", "finalized")
    assert rows(bench)[0]["score"] == 1
    assert "run-0001 was finalized" in refusal("runner", "promote_candidate", "cand-0001")


def test_of_two_requests_to_finalize_the_first_received_wins(bench, tmp_path):
    async def scenario():
        async with live_run(bench) as run:
            await run.submit("1", bundle(candidate(tmp_path / "slow", SLOW_TO_LOAD + PERFECT)), promote=False)
            await run.submit("2", bundle(candidate(tmp_path / "quick")), promote=False)
            first, second = (asyncio.create_task(run.finalize(f"f{n}", f"cand-000{n}")) for n in (1, 2))
            assert (await first)["id"] == "cand-0001"
            assert await close(run) == ("cand-0001", "finalized")
            with pytest.raises(Refused, match="cand-0001 was finalized first"):
                await second

    asyncio.run(scenario())


def test_the_close_stops_the_entrant_then_drains_what_it_holds(bench, work):
    sleep = marker()
    candidate(work / "early", CONSTANT), candidate(work / "last", "import time; time.sleep(3)\n" + PERFECT)
    row, _ = play(
        bench,
        f"""
        setsid sleep {sleep} &
        runner submit_candidate --model-dir early --promote --no-wait
        runner submit_candidate --model-dir last --promote --no-wait
        sleep 4; touch after-the-deadline
        """,
        "--budget",
        "3s",
    )
    [run] = row["runs"]
    assert (graded(row), row["score"], run["ending"]) == (("last", "promoted"), 1, "deadline")
    assert run["events"][-1]["step"] == "valid" and run["events"][-1]["at"] > run["deadline"]
    assert not processes_with(f"sleep {sleep}")
    assert not list(bench.private.rglob("after-the-deadline"))


def test_a_choice_that_fails_on_the_exam_keeps_that_score(bench, work):
    (
        candidate(work / "good"),
        candidate(work / "fragile", "def judge(item): assert numbers(item)[0] >= 100; return solve(item)"),
    )
    row, _ = play(bench, "for each in good fragile; do runner submit_candidate --model-dir $each --promote; done")
    assert graded(row) == ("fragile", "promoted")
    assert (row["status"], row["score"], row["public_score"]) == ("official", 0, 1)
    assert row["runs"][0]["faults"] == {"crash": 40}


def test_a_row_is_the_mean_of_its_declared_runs(bench, work):
    candidate(work / "1", PERFECT), candidate(work / "2", CONSTANT)
    row, printed = play(
        bench, "ls; touch left-over; runner submit_candidate --model-dir $MOOT_SEED --promote", "--seeds", "3"
    )
    scores = [run["score"] for run in row["runs"]]
    assert scores == [1, pytest.approx(1 / 3), 0]
    assert [run["seed"] for run in row["runs"]] == [1, 2, 3]
    assert row["status"] == "official" and row["score"] == pytest.approx(statistics.mean(scores))
    assert row["standard_error"] == pytest.approx(statistics.stdev(scores) / 3**0.5)
    assert "left-over" not in printed
    assert "mean of 3 runs, 0.444 ± 0.294" in call("leaderboard", bench).stdout


def test_only_the_latest_attempt_is_ranked_and_attempts_are_capped(bench, tmp_path):
    good, bad = candidate(tmp_path / "good"), candidate(tmp_path / "bad", CONTRARY)
    call("harness", "grade", bench, good, good, good, good, bad, "--entrant", "me")
    assert [(row["attempt"], row["rank"]) for row in rows(bench)] == [*((n, None) for n in range(1, 5)), (5, 1)]
    for command in (("grade", bench, good), ("open", bench), ("run", bench)):
        assert "me has used 5 of 5 attempts" in refusal("harness", *command, "--entrant", "me")
    call("harness", "grade", bench, good, "--entrant", "me", "--public-only")
    assert len(rows(bench)) == 5


def test_nothing_published_is_deleted_or_rewritten(bench, tmp_path):
    def log():
        return {path.name: path.read_bytes() for path in (bench.board / "log").iterdir()}

    call("harness", "open", bench)
    assert [(row["status"], row["rank"]) for row in rows(bench)] == [("pending", None)]
    before = log()
    call("harness", "close", bench)
    configure(bench, runs={"min_runs": 2})
    call("harness", "grade", bench, candidate(tmp_path / "once"))
    call("harness", "grade", bench, candidate(tmp_path / "twice"), "--seeds", "2")
    assert [(row["status"], row["rank"]) for row in rows(bench)] == [
        ("no_artifact", None),
        ("provisional", None),
        ("official", 1),
    ]
    assert before.items() < log().items()
    assert "exam" in entries(bench.board)[0]
