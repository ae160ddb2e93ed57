"""Killing the harness, interrupting it, and filling its disk."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from textwrap import dedent

import pytest

from moot_harness.records.events import Answered, Drained
from moot_harness.records.ledger import Ledger
from moot_runner.client import Client
from moot_schemas.errors import MootError
from support import (
    CONSTANT,
    SCRIPTS,
    call,
    candidate,
    configure,
    document,
    entries,
    eventually,
    graded,
    marker,
    processes_with,
    refusal,
    rows,
    slow,
    started,
)

UNHURRIED = "import time\ndef judge(item): time.sleep({}); return solve(item)"


def outcomes(bench, run):
    with closing(Ledger(bench.private)) as ledger:
        return [
            each for event in ledger.events(f"{run}/exam") if isinstance(event, Answered) for each in event.outcomes
        ]


@pytest.mark.parametrize("times", [20, slow(50)])
def test_kills_lose_no_acknowledged_request_and_publish_no_row_twice(bench, tmp_path, times):
    """Each life of the harness also resumes what the last one left, so kills land in recovery too."""
    configure(bench, runs={"attempts": 100})
    folders = [candidate(tmp_path / "a", UNHURRIED.format(0.002)), candidate(tmp_path / "b", CONSTANT)]
    chance, sleep, acknowledged = random.Random(0), marker(), {}

    def enter(door, dead):
        client = Client(door)
        while not (door / "socket").exists():
            if dead.wait(0.005):
                return
        heard = acknowledged[door.parent.name] = []
        try:
            for folder in folders * 2:
                receipt = client.submit(folder, promote=True)
                heard += [("submitted", receipt["id"]), ("promoted", receipt["id"])]
                heard.append(("promoted", client.promote("cand-0001")["id"]))
                time.sleep(0.02)
            heard.append(("finalized", client.finalize("cand-0003")["id"]))
        except MootError:
            pass

    def live(seconds):
        batches = sum("batch" in entry for entry in entries(bench.board))
        dead, began = threading.Event(), time.monotonic()
        entrant = threading.Thread(target=enter, args=(bench.door(f"run-{batches + 1:04}"), dead))
        with started("harness", "run", bench, "--entrant", "me", "--", "sleep", sleep) as harness:
            entrant.start()
            try:
                assert harness.wait(seconds) == 0
                killed = False
            except subprocess.TimeoutExpired:
                killed = True
        lasted = time.monotonic() - began
        dead.set(), entrant.join()
        return killed, lasted

    _, whole = live(60)
    kills = 0
    while kills < times:
        killed, lasted = live(chance.uniform(0.1, 1) * whole)
        kills, whole = (kills + 1, whole) if killed else (kills, lasted)
    call("harness", "resume", bench)

    board = rows(bench)
    assert document("harness", "audit", bench)["ok"]
    published = Counter(entry["publication"]["row"]["id"] for entry in entries(bench.board) if "publication" in entry)
    assert published == Counter(row["id"] for row in board)
    assert {"official", "provisional"} <= {row["status"] for row in board}
    assert sum(map(len, acknowledged.values())) > times
    for row in board:
        [run], heard = row["runs"], acknowledged.get(row["runs"][0]["id"], [])
        recorded = [(event["step"], event["candidate"]) for event in run["events"] if event["step"] != "valid"]
        assert recorded[: len(heard)] == heard
        choices = [event for event in recorded if event[0] != "submitted"]
        if choices:
            assert (run["selected_by"], run["candidate"]["id"]) == choices[-1]
        if choices and not run["cut_short"]:
            assert run["score"] == (1 if run["candidate"]["name"] == "a" else pytest.approx(1 / 3))
            assert sorted(each.case for each in outcomes(bench, run["id"])) == list(range(40))
    eventually(lambda: not processes_with(f"sleep {sleep}"))
    assert not list((bench.private / "scratch").iterdir())


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_an_interrupted_exam_is_resumed_and_never_rolled_again(bench, tmp_path, stop, status):
    code = "import random, time\ndef judge(item): time.sleep(0.05); return random.choice(['correct', 'incorrect'])"
    with started("harness", "grade", bench, candidate(tmp_path / "coin", code)) as harness:
        eventually(lambda: len(outcomes(bench, "run-0001")) >= 10)
        harness.send_signal(stop)
        assert harness.wait(30) == status
        said = harness.stderr.read()
    assert "Traceback" not in said and ("harness resume bench" in said) == (stop == signal.SIGINT)
    before = outcomes(bench, "run-0001")
    assert len(before) < 40 and rows(bench)[0]["status"] == "pending"
    [row] = document("harness", "resume", bench)["rows"]
    after = outcomes(bench, "run-0001")
    assert after[: len(before)] == before and len(after) == 40
    assert (row["status"], row["runs"][0]["faults"]) == ("official", {})
    assert document("harness", "resume", bench) == {"rows": []}


def test_an_interrupted_grade_resumes_all_of_its_candidates(bench, tmp_path):
    with started(
        "harness", "grade", bench, candidate(tmp_path / "a", UNHURRIED.format(0.05)), candidate(tmp_path / "b")
    ):
        eventually(lambda: outcomes(bench, "run-0001"))
    assert [row["score"] for row in document("harness", "resume", bench)["rows"]] == [1, 1]


def test_a_run_that_our_crash_cut_short_is_provisional_and_costs_no_attempt(bench, tmp_path):
    configure(bench, runs={"attempts": 1})
    call("harness", "open", bench, "--entrant", "me")
    call("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "a"), "--promote")
    assert document("harness", "resume", bench) == {"rows": []}  # a live harness keeps its run
    [service] = processes_with(f'background ["{bench.root}"')
    os.kill(service, signal.SIGKILL)
    assert "harness resume bench" in refusal("runner", "status", expect=3)
    [row] = document("harness", "close", bench)["rows"]
    assert (row["status"], row["score"], graded(row)) == ("provisional", None, ("a", "promoted"))
    assert document("harness", "grade", bench, "a", "--entrant", "me")["rows"][0]["status"] == "official"


def test_resume_plays_the_seeds_that_had_not_started(bench, work):
    candidate(work / "a", UNHURRIED.format(0.02))
    entrant = ["runner", "submit_candidate", "--model-dir", "a", "--promote", "--no-wait"]
    with started("harness", "run", bench, "--entrant", "me", "--seeds", 2, "--workspace", work, "--", *entrant):
        eventually(lambda: outcomes(bench, "run-0001"))
    (work / "a" / "judge.py").write_text("changed since")
    assert "row-0001 is unfinished" in call("harness", "grade", bench, candidate(work / "b")).stderr
    [row] = document("harness", "resume", bench)["rows"]
    assert (row["status"], [run["score"] for run in row["runs"]]) == ("official", [1, 1])


def test_a_score_is_bound_to_the_exam_that_the_board_committed_to(bench, tmp_path):
    call("harness", "open", bench)
    call("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "a"), "--promote")
    exam = bench.split_file(1, "hidden").read_text()
    bench.split_file(1, "hidden").write_text(exam.replace('"incorrect"', '"correct"', 1))
    line = refusal("runner", "finalize_candidate", expect=3)
    assert "has changed since the board committed to it" in line and "row-0001 is pending" in line
    assert "has changed" in call("harness", "grade", bench, "a", expect=3).stderr
    assert [row["status"] for row in rows(bench)] == ["pending"]
    bench.split_file(1, "hidden").write_text(exam)
    [row] = document("harness", "resume", bench)["rows"]
    assert (row["status"], row["score"]) == ("official", 1)


def test_a_stall_of_the_harness_is_not_charged_to_the_candidate(bench, tmp_path):
    configure(bench, candidate={"total_time": "3s", "load_time": "3s", "item_time": "2s"})
    folder = candidate(tmp_path / "a", "import time; time.sleep(0.5)\n" + UNHURRIED.format(0.01))
    with started("harness", "grade", bench, folder, "--json") as harness:
        with closing(Ledger(bench.private)) as ledger:
            eventually(lambda: ledger.latest(Drained))
        time.sleep(0.3), harness.send_signal(signal.SIGSTOP), time.sleep(4), harness.send_signal(signal.SIGCONT)
        assert json.loads(harness.stdout.read())["rows"][0]["score"] == 1


def test_a_package_lost_before_resuming_is_our_fault_and_the_environment_may_move(bench, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "extra-1.0.dist-info").mkdir()
    configure(bench, python=tmp_path / "env")
    with started("harness", "grade", bench, candidate(tmp_path / "a", UNHURRIED.format(0.05))):
        eventually(lambda: outcomes(bench, "run-0001"))
    (packages / "extra-1.0.dist-info").rmdir()
    assert "has lost extra" in call("harness", "resume", bench, expect=3).stderr
    (packages / "extra-1.1.dist-info").mkdir()
    configure(bench, python=(tmp_path / "env").rename(tmp_path / "moved"))
    assert document("harness", "resume", bench)["rows"][0]["score"] == 1


def test_several_harnesses_share_one_benchmark(bench, tmp_path):
    folders = [candidate(tmp_path / name) for name in "abcd"]
    harnesses = [subprocess.Popen([SCRIPTS / "harness", "grade", bench.root, folder]) for folder in folders]
    assert [harness.wait(60) for harness in harnesses] == [0] * 4
    assert sorted((row["entrant"], row["score"], row["rank"]) for row in rows(bench)) == [(n, 1, 1) for n in "abcd"]


def test_a_full_disk_gets_one_line_and_leaves_the_earlier_choice_standing(bench, tmp_path):
    (
        candidate(tmp_path / "small"),
        candidate(tmp_path / "other", CONSTANT),
        candidate(tmp_path / "big", data=bytes(2**24)),
    )
    script = """
        cp -r bench disk/ && harness open disk/bench >/dev/null
        runner submit_candidate --model-dir small --promote >/dev/null 2>&1
        runner submit_candidate --model-dir other >/dev/null 2>&1
        runner submit_candidate --model-dir big --promote; echo "status $?" >&2
        head -c 9M /dev/zero > disk/filler 2>/dev/null
        runner promote_candidate cand-0002; echo "status $?" >&2
        rm disk/filler
        runner finalize_candidate --json
    """
    (tmp_path / "disk").mkdir()
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**23), "--tmpfs", tmp_path / "disk"]
    path = f"{SCRIPTS}:{os.environ['PATH']}"
    done = subprocess.run(
        [*small_disk, "bash", "-c", dedent(script)], env={"PATH": path}, capture_output=True, text=True, timeout=60
    )
    upload, upload_status, promotion, promotion_status = done.stderr.splitlines()
    assert "left for uploads" in upload or "share of the harness's disk" in upload
    assert "disk is full" in promotion
    assert (upload_status, promotion_status) == ("status 1", "status 3")
    assert graded(json.loads(done.stdout)["row"]) == ("small", "finalized")
