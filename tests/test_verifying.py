"""What a stranger can check from a copy of the board: against others' edits, and against the operator's own."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import msgspec
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from moot_harness.board import corrections, disclosing
from moot_harness.board.amending import amend
from moot_harness.exams.changes import Change
from moot_harness.records import public_log
from moot_harness.runs import commands
from moot_leaderboard.board import Board
from moot_leaderboard.envelopes import Signer
from moot_leaderboard.log import entry_name, file_digest, read_board
from moot_leaderboard.ranking import table_file
from moot_leaderboard.verifying import verify
from moot_schemas.entries import Entry
from moot_schemas.errors import Refused
from support import CONSTANT, call, candidate, document, entries, make_bench, refusal, statement, sums

SCRIPT = "runner submit_candidate --model-dir good; runner submit_candidate --model-dir poor --promote"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A retired benchmark whose log has every kind of entry, beside an earlier copy of its board."""
    folder = tmp_path_factory.mktemp("made")
    bench = make_bench(folder, [item | {"id": f"h{n}"} for n, item in enumerate(sums(0, 40))])
    good, poor = candidate(folder / "work/good"), candidate(folder / "work/poor", CONSTANT)
    commands.run(bench, "me", ["sh", "-c", SCRIPT], workspace=folder / "work", seeds=2)
    commands.grade(bench, [good, poor])
    shutil.copytree(bench.board, folder / "earlier")
    amend(bench, "A slip.", [Change("h3", "correct")])
    commands.regrade(bench, "row-0003", "A test.")
    corrections.add_legacy(bench, "old", 0.5, "From a paper.")
    disclosing.disclose(bench, "row-0002", 2)
    disclosing.retire(bench)
    return bench


def failed(found):
    return {name: " ".join(problems) for name, problems in found.problems.items() if problems}


def rewritten(bench, change=lambda log: None, seed=None):
    """The board as its operator could sign it anew, after changing the entries."""
    folder, signer, board = Path("copy"), Signer(seed or bench.key("signing")), Board()
    shutil.copytree(bench.board, folder)
    change(log := entries(folder))
    shutil.rmtree(folder / "log"), (folder / "log").mkdir()
    for number, fields in enumerate(log, 1):
        files = {name: file_digest(folder / name) for name in fields.get("files", ())}
        entry = msgspec.convert(fields | {"number": number, "previous": board.head, "files": files}, Entry)
        sealed = signer.seal(folder / entry_name(number), entry, {"exam": log[0]["exam"]["digest"]})
        sealed.path.write_bytes(sealed.content)
        board.apply(entry, sealed.digest)
    for name in {*folder.glob("files/**/*.jsonl")} - {folder / name for name in board.files}:
        name.unlink()
    (folder / "key.pem").write_bytes(signer.key.pem), (folder / "table.json").write_bytes(table_file(board))
    return folder


def test_a_whole_board_passes_and_says_what_is_not_proved(made):
    options = ["--key", made.board / "key.pem", "--since", made.root.parent / "earlier"]
    found = document("leaderboard", "verify", shutil.copytree(made.board, "copy"), *options)
    assert found["ok"] and len(found["checks"]) == 11 and found["entries"] == len(entries(made.board))
    assert "not that it is true" in call("leaderboard", "verify", made).stdout


def test_a_board_survives_git_on_windows(made):
    shutil.copytree(made.board, "ours")
    git = "git -c user.name=a -c user.email=a@example.com -c core.autocrlf=true"
    subprocess.run(
        f"cd ours; git init -q; git add -A; {git} commit -qm x; {git} clone -q . ../theirs", shell=True, check=True
    )
    assert verify(Path("theirs")).ok


def test_an_entry_is_a_dsse_envelope_that_can_be_checked_without_moot(made):
    key, previous = load_pem_public_key((made.board / "key.pem").read_bytes()), None
    for path in sorted(made.board.glob("log/*")):
        envelope, said = json.loads(path.read_bytes()), statement(path)
        payload, kind = base64.b64decode(envelope["payload"]), envelope["payloadType"].encode()
        signature = base64.b64decode(envelope["signatures"][0]["sig"])
        key.verify(signature, b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload))
        assert (kind, said["_type"]) == (b"application/vnd.in-toto+json", "https://in-toto.io/Statement/v1")
        assert said["subject"] and all(re.fullmatch("[0-9a-f]{64}", x["digest"]["sha256"]) for x in said["subject"])
        assert said["predicate"].get("previous") == previous
        previous = "sha256:" + hashlib.sha256(payload).hexdigest()


@settings(max_examples=150)
@given(data=st.data())
def test_any_change_to_a_board_fails(made, data):
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(made.board, f"{scratch}/copy"))
        files = sorted(path for path in copy.rglob("[!.]*") if path.is_file())
        one, other = (data.draw(st.sampled_from(range(len(files))).map(files.__getitem__)) for _ in "ab")
        content, how = one.read_bytes(), data.draw(st.sampled_from(["edit", "payload", "drop", "swap", "copy", "add"]))
        if how in ("edit", "payload"):
            envelope = json.loads(content) if how == "payload" and one.match("log/*") else None
            old = base64.b64decode(envelope["payload"]) if envelope else content
            at, cut = int(data.draw(st.floats(0, 1)) * len(old)), data.draw(st.integers(0, 2))
            assume((new := old[:at] + data.draw(st.binary(max_size=2)) + old[at + cut :]) != old)
            one.write_bytes(content.replace(base64.b64encode(old), base64.b64encode(new)) if envelope else new)
        elif how == "drop":
            one.unlink()
            if one.match("log/*") and data.draw(st.booleans()):  # and close the gap
                for number, path in enumerate(sorted(copy.glob("log/*")), 1):
                    path.rename(copy / entry_name(number))
        elif how == "add":
            (copy / data.draw(st.sampled_from(["log/000099.json", "log/1.json", "files/x.jsonl"]))).write_bytes(content)
        else:
            assume(content != other.read_bytes())
            one.write_bytes(other.read_bytes())
            if how == "swap":
                other.write_bytes(content)
        assert not verify(copy).ok


@pytest.mark.parametrize("kept", [1, 4, 6])
def test_a_board_cut_short_is_caught_by_an_earlier_copy(made, kept):
    copy = shutil.copytree(made.board, Path("copy"), ignore=shutil.ignore_patterns("files"))
    for path in sorted(copy.glob("log/*"))[kept:]:
        path.unlink()
    (copy / "table.json").write_bytes(table_file(read_board(copy)))
    assert verify(copy, made.board / "key.pem").ok
    assert f"{kept + 1:06}.json is gone" in failed(verify(copy, since=made.root.parent / "earlier"))["since"]


def test_a_board_signed_anew_is_caught_by_the_key_and_by_an_earlier_copy(made):
    copy = rewritten(made, seed=bytes(32))
    assert verify(copy).ok
    assert failed(verify(copy, made.board / "key.pem", made.root.parent / "earlier")).keys() == {"key", "since"}


def test_the_operators_own_rewriting_is_caught_by_an_earlier_copy(made):
    copy = rewritten(made, lambda log: log[2]["publication"]["row"].update(public_score=1.0))
    assert failed(verify(copy, made.board / "key.pem", made.root.parent / "earlier")) == {
        "since": "copy/log/000003.json is not what it was in the earlier copy."
    }


def row(log):
    return log[2]["publication"]["row"]


def run(log):
    return row(log)["runs"][0]


def unchecked(log):
    """The promoted candidate is passed over, for one that is made out to have been promoted before it."""
    events = run(log)["events"]
    events[:] = [each for each in events if (each["step"], each["candidate"]) != ("valid", "cand-0002")]
    events.insert(1, {**events[0], "step": "promoted"})
    run(log)["candidate"] = run(log)["history"][0]


def reordered(log):
    """A promotion of the first candidate is put last, though it came first."""
    events = run(log)["events"]
    events.append({**events[0], "step": "promoted"})
    run(log)["candidate"] = run(log)["history"][0]


def regraded(log):
    return next(x["publication"]["row"] for x in log if x.get("publication", {}).get("row", {}).get("regrades"))[
        "runs"
    ][0]


def swapped_in_a_regrade(log):
    regraded(log)["candidate"]["digest"] = regraded(log)["history"][0]["digest"] = "sha256:" + "0" * 64


def flattered(log):
    for each in (entry[kind]["row"] for entry in log for kind in ("publication", "rescoring") if kind in entry):
        if each["id"] == "row-0001":
            each["score"] = each["runs"][0]["score"] = each["runs"][1]["score"] = 0.9


@pytest.mark.parametrize(
    ("change", "check", "said"),
    [
        (lambda log: run(log).update(candidate=run(log)["history"][0]), "selection", "the rules select cand-0002"),
        (lambda log: run(log)["candidate"].update(digest="sha256:" + "0" * 64), "selection", "other files"),
        (unchecked, "selection", "passed over cand-0002"),
        (lambda log: run(log).update(deadline=run(log)["started_at"]), "deadlines", "after the deadline"),
        (lambda log: run(log).update(deadline="2999-01-01T00:00:00Z"), "deadlines", "more time"),
        (reordered, "deadlines", "not in the order"),
        (lambda log: run(log).update(started_at="2999-01-01T00:00:00Z"), "deadlines", "from its start on"),
        (swapped_in_a_regrade, "selection", "not those of row-0003"),
        (lambda log: regraded(log)["events"].append(regraded(log)["events"][-1]), "selection", "checked twice"),
        (lambda log: run(log).update(score=1.7e308), "log", "no run could give"),
        (lambda log: row(log)["runs"].pop(), "batches", "not those that its batch declared"),
        (lambda log: row(log).update(score=0.99), "batches", "the mean of its runs"),
        (lambda log: row(log).update(entrant="another"), "batches", "its entrant"),
        (lambda log: run(log).update(problems=["late"]), "batches", "make it provisional"),
        (lambda log: log.insert(3, log[2]), "log", "published already"),
        (lambda log: log.append(log[1]), "log", "retired"),
        (lambda log: log[0].update(version=99), "log", "format version 99"),
        (flattered, "scores", "its verdicts give 0.333"),
        (lambda log: log[-1]["retirement"].update(salts={}), "commitment", "not the exam that the log committed"),
    ],
)
def test_a_signed_entry_that_breaks_a_rule_is_named(made, change, check, said):
    problem = failed(verify(rewritten(made, change)))[check]
    assert said in problem and re.search(r"log/0000\d\d\.json|files/exam", problem)


def test_a_damaged_or_foreign_board_is_named_by_every_command(made, bench):
    assert "neither a benchmark nor" in refusal("leaderboard", "verify", "bench/public")
    assert "not an Ed25519 public key" in refusal("leaderboard", "verify", made, "--key", bench.settings)
    entry = shutil.copytree(made.board, Path("copy")) / "log" / "000003.json"
    whole, payload = entry.read_bytes(), json.loads(entry.read_bytes())["payload"].encode()
    edited = base64.b64encode(base64.b64decode(payload).replace(b'"entrant":"me"', b'"entrant":"us"'))
    for content, cause in [
        (whole[:100], "is damaged"),
        (whole.replace(payload, edited), "is damaged: its signature"),
        ((bench.board / "log/000001.json").read_bytes(), "is not signed with this board's key"),
        ((made.board / "log/000004.json").read_bytes(), "is out of place"),
    ]:
        entry.write_bytes(content)
        assert f"000003.json {cause}" in refusal("leaderboard", "copy")
        assert f"000003.json {cause}" in failed(verify(Path("copy")))["log"]
    entry.unlink()
    assert "000003.json is missing" in refusal("leaderboard", "site", "copy")
    assert "000003.json is missing" in call("leaderboard", "verify", "copy", expect=1).stdout


def test_a_crash_after_an_entry_is_mended_and_a_lost_entry_is_not_written_over(bench, tmp_path, monkeypatch):
    commands.grade(bench, [candidate(tmp_path / "good")])
    with monkeypatch.context() as patch, pytest.raises(OSError):
        place = public_log.place
        patch.setattr(public_log, "place", lambda draft, path: place(draft, path if path.match("log/*") else Path("/")))
        disclosing.retire(bench)
    assert failed(verify(bench.root)).keys() == {"files", "table", "commitment"}
    commands.resume(bench)
    assert verify(bench.root).ok
    max(bench.board.glob("log/*")).unlink()
    with pytest.raises(Refused, match=r"lost the entries after log/000003\.json"):
        corrections.invalidate(bench, "row-0001", "A test.")


def test_a_zipped_board_is_read_and_a_bad_zip_refused(made):
    whole = Path(shutil.make_archive("board", "zip", made.root, "board"))
    assert document("leaderboard", "verify", whole)["head"] == read_board(made.root).head
    assert "--key takes" in refusal("leaderboard", "verify", whole, "--key", "")
    Path("cut.zip").write_bytes(whole.read_bytes()[:-30])
    assert "not a whole zip file" in refusal("leaderboard", "verify", "cut.zip")
    with (
        zipfile.ZipFile("swollen.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("board/log/zeros", "w") as file,
    ):
        for _ in range(17):
            file.write(bytes(2**24))
    assert "past the limit of 200 times its size" in refusal("leaderboard", "swollen.zip")
