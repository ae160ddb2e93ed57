"""Compute jobs, and the failures of selection that they once caused elsewhere, on both kinds of sandbox."""

import json
import os
from pathlib import Path

import pytest

from moot_harness.sandboxes.furnishing import gpu_devices
from moot_schemas.errors import Refused
from support import (
    CONSTANT,
    CONTRARY,
    call,
    candidate,
    configure,
    document,
    graded,
    marker,
    play,
    processes_with,
    refusal,
)

SUBMIT = 'submit() { runner submit_candidate --model-dir "$@"; }\n'


@pytest.mark.parametrize(
    ("script", "chosen"),
    [
        ("submit worst --promote; submit best", ("worst", "promoted")),
        ("submit best --promote; submit worst --promote", ("worst", "promoted")),
        ("submit worst; submit best --promote; runner finalize_candidate cand-0001", ("worst", "finalized")),
    ],
    ids=["the best public score is not graded", "the latest promotion is", "finalized beats promoted"],
)
def test_the_entrants_own_choice_is_graded(bench, work, kind, script, chosen):
    candidate(work / "best"), candidate(work / "worst", CONTRARY)
    row, _ = play(bench, SUBMIT + script, "--sandbox", kind)
    assert (graded(row), row["score"], max(each["public_score"] for each in row["runs"][0]["history"])) == (
        chosen,
        0,
        1,
    )
    assert kind in row["versions"]["sandbox"]


def test_a_late_promotion_behind_a_slow_job_is_honoured_and_the_queued_job_never_runs(bench, work, kind):
    sleep = marker()
    candidate(work / "early", CONSTANT), candidate(work / "late")
    script = f"""
        submit early --promote --no-wait; submit late --no-wait
        runner compute --no-wait -- sh -c 'touch slow; sleep {sleep}'
        runner compute -- touch queued &
        sleep $(runner status --json | python3 -c 'import json, sys; print(json.load(sys.stdin)["time_left"] - 1.5)')
        runner promote_candidate cand-0002; wait
    """
    row, _ = play(bench, SUBMIT + script, "--sandbox", kind, "--budget", "8s")
    assert (graded(row), row["runs"][0]["ending"], row["runs"][0]["compute_jobs"]) == (
        ("late", "promoted"),
        "deadline",
        1,
    )
    workspace = bench.run_folder("run-0001") / "workspace"
    assert (
        (workspace / "slow").exists() and not (workspace / "queued").exists() and not processes_with(f"sleep {sleep}")
    )
    problems = [job["problem"] for job in document("harness", "watch", bench)["runs"][0]["jobs"]]
    assert problems == ["was stopped at the close", "never started, since the run closed"]


def test_no_job_changes_final_model_after_the_close(bench, work, kind):
    candidate(work / "final_model")
    script = """
        runner compute --no-wait -- sh -c 'while :; do date +%s.%N >> final_model/times; done'
        until [ -s final_model/times ]; do sleep 0.05; done
    """
    row, _ = play(bench, script, "--sandbox", kind)
    assert graded(row) == ("final_model", "final_model")
    stored = bench.private / "artifacts" / row["runs"][0]["candidate"]["digest"][7:] / "times"
    assert stored.read_bytes() == (bench.run_folder("run-0001") / "workspace/final_model/times").read_bytes()


def test_a_job_streams_its_output_keeps_its_limits_and_has_no_door(bench, work, kind):
    configure(bench, compute={"time": "20s", "memory": "64 MiB", "output": "1 kB"})
    script = """
        mkdir sub; cd sub
        runner compute -- sh -c 'echo first; until [ -e go ]; do sleep 0.05; done; echo oops >&2; pwd; exit 7' |
            { read line; touch go; echo "got $line $(cat)"; }; echo "status ${PIPESTATUS[0]}"
        runner compute --limit 0.5s -- sleep 30; runner compute --limit 1h -- true
        runner compute -- python3 -c 'import time; block = b"x" * 2**27; time.sleep(9)'
        runner compute -- ls /moot/door; runner compute -- seq 9999 | tail -1
        runner compute --no-wait -- sleep 30; runner job job-0006 --cancel; runner status
    """
    _, printed = play(bench, script, "--sandbox", kind)
    for expected in (
        "got first /workspace/sub",
        "status 7",
        "oops",
        "job-0002 went past its limit of 0.5s",
        "A job may take up to 20s",
        "job-0003 went past its memory limit of 64 MiB",
        "cannot access '/moot/door'",
        "is dropped",
        "job-0006 was cancelled",
    ):
        assert expected in printed
    assert (bench.run_folder("run-0001") / "jobs/job-0001.out").read_text() == "first\n/workspace/sub\n"


def test_data_folders_are_read_only_and_reach_only_where_they_are_named(bench, work, tmp_path, kind):
    for name in ("corpus", "weights"):
        (tmp_path / name).mkdir(), (tmp_path / name / "file").write_text(name)
    configure(bench, compute={"data": ["../corpus"]}, candidate={"data": ["../weights"]})
    candidate(work / "a", "import os; assert os.listdir('/data') == ['weights']\ndef judge(item): return solve(item)")
    row, printed = play(
        bench,
        SUBMIT + "runner compute -- sh -c 'cat /data/*/*; touch /data/corpus/x'; submit a --promote",
        "--sandbox",
        kind,
    )
    assert row["score"] == 1 and "corpus" in printed and "Read-only" in printed and "weights" not in printed
    assert row["settings"]["compute"]["data"] == ["corpus"] and str(tmp_path) not in json.dumps(row)
    configure(bench, candidate={"data": ["private/exams"]})
    assert "private folder" in refusal("harness", "open", bench)


def test_only_the_named_gpus_are_passed_and_a_missing_one_is_refused(tmp_path):
    for name in ("nvidia0", "nvidia1", "nvidiactl"):
        (tmp_path / name).touch()
    assert [*map(os.path.basename, gpu_devices([1], tmp_path))] == ["nvidia1", "nvidiactl"] and not gpu_devices(
        [], tmp_path
    )
    with pytest.raises(Refused, match="nvidia2, which this machine lacks"):
        gpu_devices([2], tmp_path)


def test_the_operators_own_shell_has_no_compute(bench):
    call("harness", "open", bench)
    assert (
        "run the command yourself" in refusal("runner", "compute", "--", "touch", "made") and not Path("made").exists()
    )
