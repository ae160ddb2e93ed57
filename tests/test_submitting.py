"""Folders and archives, good and bad, and what `runner` says about them."""

import io
import json
import random
import shutil
import socket
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moot_harness.bench.settings import TEMPLATE, read_settings
from moot_harness.records.artifacts import Upload
from moot_runner.client import Client
from moot_runner.packer import pack
from moot_schemas.errors import Refused
from moot_schemas.places import socket_address
from support import (
    call,
    candidate,
    configure,
    document,
    eventually,
    graded,
    make_bench,
    refusal,
    rows,
    small_bench,
)

MANIFEST = b'name = "a"\nentry = "judge:judge"\n'


@pytest.fixture
def chosen(bench, tmp_path):
    """An open run with a promoted candidate, which must still be the choice when the test ends."""
    configure(bench, candidate={"max_size": "2 MB", "max_gzipped_size": "100 kB"}, runs={"max_storage": "3 MB"})
    call("harness", "open", bench)
    call("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "chosen"), "--promote")
    yield bench
    assert graded(document("harness", "close", bench)["rows"][0]) == ("chosen", "promoted")
    assert not list(bench.private.rglob("upload-*"))


def refused(path):
    return refusal("runner", "submit_candidate", "--model-dir", path, "--promote")


def tar_of(path, **members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in {"candidate.toml": MANIFEST, **members}.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            else:
                member.type, member.linkname = content
                tar.addfile(member)
    return path


def zip_of(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in {"candidate.toml": MANIFEST, **members}.items():
            zipped.writestr(name, content)
    return path


def test_an_archive_has_its_folders_digest_wrapped_or_made_on_a_mac(bench, tmp_path):
    folder = candidate(tmp_path / "a", **{"run.sh": b"true", "naïve.txt": b"x"})
    (folder / "run.sh").chmod(0o755), (folder / "alias").symlink_to("run.sh")
    wrapped = shutil.copytree(folder, tmp_path / "mac" / "a", symlinks=True).parent
    for junk in ("__MACOSX/a/._judge.py", ".DS_Store", "a/._judge.py", "a/.git/HEAD", "a/__pycache__/judge.pyc"):
        (wrapped / junk).parent.mkdir(parents=True, exist_ok=True), (wrapped / junk).write_text("junk")
    archives = [
        shutil.make_archive(f"{root.name}-{kind}", kind, root)
        for root in (folder, wrapped)
        for kind in ("zip", "tar", "gztar", "xztar")
    ]
    found = document("harness", "grade", bench, "--public-only", folder, wrapped, *archives)["rows"]
    assert len({row["digest"] for row in found}) == 1 and {row["public_score"] for row in found} == {1}


def test_the_client_follows_links_to_files(bench, tmp_path):
    (tmp_path / "cache").write_text("correct")
    (candidate(tmp_path / "a", "def judge(item): return open('weights').read()") / "weights").symlink_to("../cache")
    call("harness", "open", bench)
    assert document("runner", "submit_candidate", "--model-dir", "a")["feedback"]["metrics"]["accuracy"] == 0.5


def test_a_missing_or_wrong_manifest_is_named_at_once(chosen, tmp_path):
    assert "does not exist" in refused("nowhere")
    folder = candidate(tmp_path / "a")
    assert "not a folder, a zip or a tar" in refused(folder / "judge.py")
    for content, cause in [
        (b'name = "a"\nentry = judge', "line 2"),
        (b'entry = "judge:judge"', "needs a name"),
        (b'name = "a"', 'needs entry = "module:function"'),
        (b'name = "a"\nentry = "judge.py"', 'needs entry = "module:function"'),
        (MANIFEST + b"entyr = 1", "unknown key `entyr`"),
        (b'name = "a\\u001b[2J"\nentry = "judge:judge"', "printable characters"),
        (b"name = " + b"[" * 20_000, "not valid TOML"),
        (MANIFEST.decode().encode("utf-16"), "Save it as UTF-8"),
    ]:
        (folder / "candidate.toml").write_bytes(content)
        assert cause in refused(folder)
    (folder / "candidate.toml").rename(folder / "Candidate.toml.txt")
    assert "has Candidate.toml.txt, but no candidate.toml" in refused(folder)


def test_an_entry_point_that_does_not_load_is_named(chosen, tmp_path):
    for code, cause in [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def judge(item:", "never closed (judge.py, line 9)"),
        ("", "has no attribute 'judge'"),
        ("judge = 3", "not a callable"),
        ("def judge(question, answer, label): pass", "write it as `def judge(item)`"),
        ("import os; os._exit(5)", "ended with status 5"),
    ]:
        assert cause in refused(candidate(tmp_path / "a", code))
    assert 'File "/candidate/judge.py", line' in call("runner", "status", "cand-0002").stdout


def test_an_oversized_candidate_is_refused(chosen, tmp_path):
    assert "limit of 2 MB" in refused(candidate(tmp_path / "a", data=bytes(2_000_001)))
    assert "limit of 100 kB after gzip" in refused(candidate(tmp_path / "a", data=random.Random(0).randbytes(101_000)))
    call("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "a", data=bytes(1_900_000)))
    assert "may store 3 MB" in refused(candidate(tmp_path / "b", data=bytes(1_900_000)))


def test_an_archive_that_escapes_or_expands_or_is_damaged_is_refused(chosen, tmp_path):
    for archive in (tar_of, zip_of):
        path = tmp_path / "archive"
        assert "leads out" in refused(archive(path, **{"../escaped": b"x"}))
        assert "leads out" in refused(archive(path, **{f"{tmp_path}/escaped": b"x"}))
        assert "limit of 2 MB" in refused(archive(path, zeros=bytes(20_000_000)))
        assert "twice" in refused(archive(path, **{"a": b"", "a/b": b""}))
        whole = archive(path, data=random.Random(0).randbytes(50_000)).read_bytes()
        path.write_bytes(whole[:30_000])
        assert "archive" in refused(path)
        path.write_bytes(whole[:20_000] + b"flaw" + whole[20_004:])
        assert "cannot be read as an archive" in refused(path)
    assert "link to no file" in refused(tar_of(path, link=(tarfile.SYMTYPE, str(chosen.secret))))
    assert "link to no file" in refused(tar_of(path, link=(tarfile.LNKTYPE, "../outside")))
    assert "not a plain file" in refused(tar_of(path, pipe=(tarfile.FIFOTYPE, "")))
    assert not list(tmp_path.rglob("escaped"))


def test_the_harness_does_not_rely_on_the_clients_checks(chosen):
    client = Client(chosen.door("run-0001"))
    for body, cause in [
        (b'["../escaped", 0, false]\nend\n', "leads out"),
        (b'["big", 3000000, false]\n', "limit of 2 MB"),
        (b'["a", 0, false]\nend\n', "no candidate.toml"),
        (b'["candidate.toml", 1, false]\n!end\n', "not valid TOML"),
        (b'["candidate.toml", 99, false]\nname', "cut short"),
        (b"[" * 100_000, "not a packed candidate"),
    ]:
        with pytest.raises(Refused, match=cause):
            client._call("POST", "/submit?promote=1", body)
    for body in (b"nonsense", b'{"candidate": 1}', b" " * 10_000):
        with pytest.raises(Refused, match="malformed"):
            client._call("POST", "/promote", body)
    with socket.socket(socket.AF_UNIX) as connection, socket_address(chosen.door("run-0001")) as address:
        connection.connect(address)
        connection.sendall(b"POST /v1/submit HTTP/1.1\r\nHost: x\r\nIdempotency-Key: k\r\nContent-Length: 99\r\n\r\n[")
        eventually(lambda: list(chosen.private.rglob("upload-*")))
        assert client.promote("cand-0001")["id"] == "cand-0001"  # a stalled upload holds up nothing
    eventually(lambda: not list(chosen.private.rglob("upload-*")))
    assert len(client.status()["candidates"]) == 1


def test_an_unknown_id_is_refused(chosen):
    for command in ("promote_candidate", "finalize_candidate", "status"):
        assert "has no candidate 'cand-0009'" in refusal("runner", command, "cand-0009")
    assert "no candidate" in document("runner", "promote_candidate", "", expect=1)["error"]


def test_a_late_request_is_refused(bench, tmp_path):
    call("harness", "open", bench, "--budget", "1s")
    eventually(lambda: rows(bench)[0]["status"] != "pending")
    assert "run-0001 closed at its deadline" in refused(candidate(tmp_path / "a"))


def test_a_deadline_needs_an_offset(bench):
    for deadline in ("2031-03-01", "2031-03-01T18:00"):
        assert "needs a date, a time and an offset" in call("harness", "open", "--deadline", deadline, expect=2).stderr
    assert "has passed" in refusal("harness", "open", "--deadline", "2001-03-01T18:00Z")
    deadline = subprocess.check_output(["date", "-Iseconds", "-d", "+1 hour"], env={"TZ": "XYZ-3"}, text=True).strip()
    call("harness", "open", "--deadline", deadline)
    assert 3500 < document("runner", "status")["time_left"] < 3600


def test_with_no_run_open_runner_prints_the_command_that_opens_one(bench):
    assert refusal("runner", "status").endswith("open one with: harness open bench")
    call("harness", "open")
    assert "run-0001 is still open" in refusal("harness", "open")
    call("harness", "close")
    assert refusal("runner", "status").endswith("Open one with: harness open bench")


def test_status_shows_time_candidates_scores_and_what_would_be_graded(bench, tmp_path):
    call("harness", "open", bench, "--budget", "1h30m", "--entrant", "Ada")
    assert "Would be graded now: nothing" in call("runner", "status").stdout
    call("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "a"), "--promote")
    lines = call("runner", "status", cwd=tmp_path / "a").stdout.splitlines()
    assert lines[0].startswith("run-0001 for Ada: 1h 29m left")
    assert lines[5].split()[:2] + lines[5].split()[-2:] == ["cand-0001", "a", "1.000", "scored"]
    assert lines[-1] == "Would be graded now: cand-0001 (promoted)"


def test_public_feedback_shows_metrics_tracebacks_and_the_items_missed(bench, tmp_path):
    code = """
        def judge(item):
            print("thinking \\x1b[31m")
            return {101: "correct", 102: "maybe"}.get(n := numbers(item)[0]) or [solve(item)][n == 103]
    """
    call("harness", "open", bench)
    text = call("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "a", code)).stdout
    for expected in ("accuracy=0.850", 'judge.py", line', "IndexError", "'maybe'", "What is 101", "thinking \\x1b"):
        assert expected in text
    missed = document("runner", "status", "cand-0001")["feedback"]["missed"]
    assert {each["id"]: each["verdicts"] for each in missed} == {"2": ["correct"], "3": ["unreadable"], "4": ["crash"]}


@pytest.mark.parametrize("task", ["verify", "pairwise", "choice"])
def test_new_writes_a_working_candidate_for_the_open_runs_task(tmp_path, task):
    call("harness", "open", small_bench(tmp_path, task, public=40))
    call("runner", "new", "my judge")
    feedback = document("runner", "submit_candidate", "--model-dir", "my judge")["feedback"]
    assert feedback["faults"] == {} and feedback["items"] == 40
    assert "already holds files" in refusal("runner", "new", "my judge")


def test_a_benchmark_may_lie_at_a_long_path_with_odd_characters(tmp_path):
    (deep := tmp_path / ("é #?%'" * 25)).mkdir()
    call("harness", "open", make_bench(deep))
    call("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "a"), "--promote")
    assert document("runner", "finalize_candidate")["row"]["score"] == 1


def test_an_upload_is_the_same_however_its_bytes_arrive(tmp_path):
    stream = b"".join(pack(candidate(tmp_path / "a", empty=b"", end=b"end\n"), 10**6, follow_links=True))
    limits, digests = read_settings(TEMPLATE).candidate, set()

    @settings(max_examples=20)
    @given(st.integers(1, len(stream)))
    def feed(step):
        upload = Upload(tmp_path, limits)
        for start in range(0, len(stream), step):
            upload.feed(stream[start : start + step])
        digests.add(upload.describe().digest)
        assert Path(upload.folder, "end").read_bytes() == b"end\n"

    feed()
    assert len(digests) == 1


def test_grade_refuses_a_bad_folder_before_any_row_and_reports_one_that_does_not_load(bench, tmp_path):
    good, broken = candidate(tmp_path / "good"), candidate(tmp_path / "broken", "import no_such_module")
    (tmp_path / "empty").mkdir()
    assert "empty: The candidate has no candidate.toml" in refusal("harness", "grade", bench, good, "empty")
    assert rows(bench) == []
    done = call("harness", "grade", bench, broken, "--json")
    assert json.loads(done.stdout)["rows"][0]["status"] == "no_artifact" and "no_such_module" in done.stderr
