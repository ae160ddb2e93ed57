"""Hosted contests: a real server on loopback, and `runner` as a remote entrant has it."""

import asyncio
import http.client
import json
import os
import pty
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trustme

from hosting import Host, kill_twice, mishandled, rush
from moot_harness.board import corrections
from moot_harness.contests import commands, inviting, orders
from moot_harness.runs.auditing import audit
from moot_harness.runs.queues import Queues
from moot_leaderboard.verifying import verify
from moot_runner import display, ways
from moot_runner.packer import pack
from moot_schemas.errors import Refused
from support import (
    CONSTANT,
    all_text,
    argv,
    call,
    candidate,
    configure,
    document,
    entries,
    eventually,
    graded,
    refusal,
    rows,
    with_models,
)

NAPPING = "import time\ndef judge(item): time.sleep(0.1); return solve(item)"


@pytest.fixture
def host(bench):
    with Host(bench.root) as host:
        yield host


def invited(bench, name="ada", **options):
    return inviting.invite(bench, [name], **{"budget": 600, **options})[0]


def fetch(host, path, method="GET", body=None, token=None, key="k"):
    connection = http.client.HTTPConnection("127.0.0.1", host.port, timeout=30)
    connection.request(
        method, path, body, {"Idempotency-Key": key} | ({"Authorization": f"Bearer {token}"} if token else {})
    )
    response = connection.getresponse()
    return response.status, response.read().decode(errors="replace")


def test_a_remote_entrant_is_graded_only_once_the_contest_has_closed(bench, host, tmp_path):
    ada, bob = document("harness", "invite", bench, "--entrant", "ada", "--budget", "14d"), invited(bench, "bob")
    env = {**os.environ, "RUNNER_URL": host.url, "RUNNER_TOKEN": ada["token"]}
    call("runner", "fetch", env=env)
    assert Path("public/items.jsonl").read_bytes() == bench.public_items.read_bytes()
    said = document("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "good"), "--promote", env=env)
    assert said["public_score"] == 1 and "row" not in document("runner", "finalize_candidate", env=env)
    assert "was finalized" in refusal("runner", "promote_candidate", "cand-0001", env=env)
    with pytest.raises(Refused, match="has no candidate 'cand-0001'"):
        host.client(bob.token).promote("cand-0001")
    eventually(lambda: "bob" in fetch(host, "/")[1])
    call("harness", "resume", bench)
    assert [row["status"] for row in rows(bench)] == ["pending"] * 2
    assert "Another harness is serving" in refusal("harness", "serve", bench, "--port", "0")
    assert json.loads(fetch(host, "/healthz")[1]) == {
        "ok": True, "problems": [], "open": 1, "to_grade": 0, "waiting_for_a_score": 0, "faults": 0
    }  # fmt: skip

    first, second = document("harness", "close", bench)["rows"]
    assert (first["score"], first["held"], graded(first)) == (1, "remote", ("good", "finalized"))
    assert (second["status"], second["runs"][0]["ending"]) == ("no_artifact", "closed_early")
    eventually(lambda: "1.000" in fetch(host, "/rows/row-0001.html")[1])
    host.process.send_signal(signal.SIGTERM)
    assert host.process.wait(20) == 0 and audit(bench).verification.ok
    log = [*map(json.loads, (bench.private / "serve.log").read_text().splitlines())]
    assert {"path": "/v1/finalize", "run": "run-0001", "status": 200}.items() <= next(
        line for line in log if line.get("path") == "/v1/finalize"
    ).items()
    assert not [line for line in log if line["level"] in ("warning", "error")]
    assert ada["token"] not in all_text(bench.root)


def test_a_token_can_be_revoked_and_issued_anew(bench, host, tmp_path):
    old = host.client(invited(bench).token)
    old.submit(candidate(tmp_path / "good"), promote=True)
    new = host.client(document("harness", "revoke", bench, "run-0001", "--reissue")["token"])
    assert new.status()["would_grade"]["candidate"] == "cand-0001"
    orders.revoke(bench, "run-0001")
    for client in (old, new, host.client("moot_guess")):
        with pytest.raises(Refused, match="opens no run"):
            client.status()
    assert "No invitation" in refusal("harness", "revoke", bench, "run-0002")
    assert commands.close(bench)[0].score == 1


def test_an_entrant_can_be_disqualified_while_the_others_go_on(bench, host, tmp_path):
    cheat, honest = (host.client(invited(bench, name).token) for name in ("cheat", "honest"))
    cheat.submit(candidate(tmp_path / "naps", NAPPING), promote=True)
    corrections.invalidate(bench, "row-0001", "Two accounts.")
    eventually(lambda: json.loads(fetch(host, "/healthz")[1])["open"] == 1)
    with pytest.raises(Refused, match="withdrawn row-0001: Two accounts"):
        cheat.promote("cand-0001")
    honest.submit(candidate(tmp_path / "good"), promote=True)
    assert [row.score for row in commands.close(bench)] == [1] and audit(bench).verification.ok
    eventually(lambda: "row-0002 (honest, official): hidden 1.000" in display.status(honest.status()))


def test_a_package_that_we_lose_makes_no_candidate_invalid_and_holds_up_no_other_row(bench, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    configure(bench, python=tmp_path / "env")
    early = invited(bench, "early")
    with Host(bench.root) as host:
        (packages / "extra-1.0.dist-info").mkdir(), (packages / "extra.py").touch()
        client = host.client(invited(bench).token)
        host.client(early.token).submit(candidate(tmp_path / "good"), promote=True)
        packages.rename(packages.with_name("away"))
        client.submit(candidate(tmp_path / "needs", "import extra\n" + CONSTANT), promote=True)
        report = eventually(lambda: (found := client.report("cand-0001"))["state"] == "unchecked" and found)
        assert "does not count against you" in report["problem"] and "extra" not in report["problem"]
    assert "has lost extra" in call("harness", "close", bench, expect=3).stderr
    assert [row["status"] for row in rows(bench)] == ["official", "pending"]
    packages.with_name("away").rename(packages)
    assert document("harness", "resume", bench)["rows"][0]["score"] == pytest.approx(1 / 3)


def test_a_contest_that_ended_unserved_does_not_wait_for_the_next(bench):
    invited(bench, budget=0.3), time.sleep(0.3), invited(bench, "bob")
    call("harness", "resume", bench)
    assert [row["status"] for row in rows(bench)] == ["no_artifact", "pending"]


def test_beyond_loopback_it_takes_tls_or_a_declared_proxy(bench):
    assert "in the clear" in refusal("harness", "serve", bench, "--host", "0.0.0.0")
    assert "cannot be used" in refusal("harness", "serve", bench, "--cert", bench.settings)
    env = {**os.environ, "RUNNER_URL": "http://contest.invalid", "RUNNER_TOKEN": invited(bench).token}
    assert "in the clear" in refusal("runner", "status", env=env)
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    with Host(bench.root, "--cert", "server.pem") as host:
        env["RUNNER_URL"] = host.url
        assert host.url.startswith("https://") and "not trusted" in refusal("runner", "status", env=env)
        env["SSL_CERT_FILE"] = "ca.pem"
        assert document("runner", "submit_candidate", "--model-dir", candidate(Path("a")), env=env)["public_score"] == 1


def test_bad_requests_are_refused_and_delay_nobody(bench, host, tmp_path):
    token, other = invited(bench).token, host.client(invited(bench, "bob").token)
    head = f"POST /v1/%s HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nIdempotency-Key: k\r\n"
    upload = b"".join(pack(candidate(tmp_path / "good"), 2**20, follow_links=False))
    sized = f"Content-Length: {len(upload)}\r\n\r\n".encode()
    starts = [
        b"",
        b"GET / HTT",
        (head % "promote").encode() + sized + b"{",
        (head % "submit").encode() + sized + upload[:-9],
    ]
    slow = [socket.create_connection(("127.0.0.1", host.port), timeout=30) for _ in starts]
    for connection, start in zip(slow, starts, strict=True):
        connection.sendall(start)
    for status, request in [
        (401, ("/v1/status",)),
        (401, ("/v1/public/items.jsonl",)),
        (401, ("/v1/status", "GET", None, token + "x")),
        (404, ("/v1/public/..%2Fprivate%2Fsecret", "GET", None, token)),
        (404, ("/../private/secret",)),
        (404, ("/v1/nothing", "POST", None, token)),
        (400, ("/v1/promote", "POST", b"{]", token)),
        (400, ("/v1/promote", "POST", b" " * 2**18, token)),
        (409, ("/v1/submit", "POST", b'["big", 99999999999, false]\n', token, "big")),
        (409, ("/v1/close", "POST", None, token)),
        (409, ("/v1/compute", "POST", b'{"command": ["true"]}', token)),
    ]:
        found, text = fetch(host, *request)
        assert found == status and json.loads(text)["error"], request
    assert other.submit(tmp_path / "good", promote=True)["id"] == "cand-0001"
    assert [connection.recv(100)[:12] for connection in slow] == [b"", b"", b"HTTP/1.1 408", b"HTTP/1.1 408"]
    assert host.client(token).status()["candidates"] == []
    eventually(lambda: not [*bench.private.glob("scratch/*/upload-*")])
    assert any(fetch(host, "/v1/status", token=token)[0] == 429 for _ in range(3000)) and other.status()["open"]


@pytest.mark.parametrize("arrived", [True, False])
def test_a_request_whose_answer_is_lost_counts_once(bench, host, tmp_path, monkeypatch, arrived):
    client, exchange, seen = host.client(invited(bench).token), ways._exchange, set()

    def losing(connection, method, path, body, headers):
        if method == "POST" and path not in seen:
            seen.add(path)
            if arrived:
                exchange(connection, method, path, body, headers)
            raise ConnectionResetError
        return exchange(connection, method, path, body, headers)

    monkeypatch.setattr(ways, "_exchange", losing)
    client.promote(client.submit(candidate(tmp_path / "good"))["id"])
    client.finalize()
    [row] = commands.close(bench)
    assert [each.step for each in row.runs[0].events if each.step != "valid"] == ["submitted", "promoted", "finalized"]


def test_quotas_hold_for_a_remote_run(bench, tmp_path, server):
    with_models(bench, server.model(), runs={"max_candidates": 2, "max_storage": "1 MB"}, budget={"run_tokens": 5000})
    asking = "async def judge(item, models): await models.ask('judge', item['question']); return 'correct'"
    with Host(bench.root) as host:
        client = host.client(invited(bench).token)
        with pytest.raises(Refused, match="may store 1 MB"):
            client.submit(candidate(tmp_path / "large", weights=bytes(2**24)))
        for _ in range(2):
            name = client.submit(candidate(tmp_path / "asks", asking))["id"]
            eventually(lambda name=name: client.report(name, wait=True)["state"] == "scored")
        assert client.status()["tokens_left"] < 5000 and 110 * len(server.calls) <= 5000
        with pytest.raises(Refused, match="limit of 2 candidates"):
            client.submit(tmp_path / "asks")


def test_entrants_take_turns_for_public_scores(bench, tmp_path):
    with Host(bench.root, "--at-once", 1) as host:
        greedy, modest = (host.client(invited(bench, name).token) for name in ("greedy", "modest"))
        for _ in range(4):
            greedy.submit(candidate(tmp_path / "naps", NAPPING))
        modest.submit(tmp_path / "naps")
        eventually(lambda: modest.report("cand-0001", wait=True)["state"] == "scored")
        assert [each["state"] for each in greedy.status()["candidates"]].count("scored") <= 2


def test_a_place_in_the_queue_counts_everyone_ahead():
    async def places():
        queues, release = Queues(1), asyncio.Event()

        async def score(run):
            async with queues.scoring.acquire(run):
                await release.wait()

        tasks = [asyncio.create_task(score(run)) for run in "abc"]
        await asyncio.sleep(0)
        found = [queues.position(*each) for each in (("b", 0), ("c", 0), ("a", 0), ("b", 1))]
        release.set(), await asyncio.gather(*tasks)
        return found

    assert asyncio.run(places()) == [1, 2, 3, 3]


def test_a_restart_takes_up_queues_passed_deadlines_and_half_graded_exams(bench, tmp_path):
    with Host(bench.root) as host:
        invitation = invited(bench)
        client = host.client(invitation.token)
        client.submit(candidate(tmp_path / "naps", NAPPING), promote=True)
        host.kill(), host.start()
        eventually(lambda: client.report("cand-0001", wait=True)["public_score"] == 1)
        late = invited(bench, "bob", budget=4)
        host.client(late.token).submit(candidate(tmp_path / "constant", CONSTANT), promote=True)
        host.kill(), time.sleep(4), host.start()
        with pytest.raises(Refused, match="Too late"):
            host.client(late.token).promote("cand-0001")
        orders.order_close(bench)
        eventually(lambda: b"run-0001/exam" in (bench.private / "ledger.sqlite-wal").read_bytes())
    assert rows(bench)[0]["status"] == "pending"
    call("harness", "resume", bench)
    assert [(row["status"], row["runs"][0]["ending"]) for row in rows(bench)] == [
        ("official", "closed_early"),
        ("official", "deadline"),
    ]
    assert sum("downtime" in entry for entry in entries(bench.board)) == 2 and audit(bench).verification.ok


def test_an_extension_is_public_and_can_make_up_for_downtime(bench, tmp_path):
    invitation = invited(bench, budget=0.5)
    time.sleep(0.5)
    assert "must be later" in refusal("harness", "extend", bench, "--by", "0.01s", "--reason", "No.")
    orders.extend(bench, "The server was down.", by=600)
    with Host(bench.root) as host:
        client = host.client(invitation.token)
        client.submit(candidate(tmp_path / "good"), promote=True)
        call("harness", "extend", bench, "run-0001", "--by", "1h", "--reason", "More time.")
        eventually(lambda: client.status()["time_left"] > 3600)
        eventually(lambda: "The server was down." in fetch(host, "/transparency.html")[1])
        assert commands.close(bench)[0].score == 1
    assert "No remote run" in refusal("harness", "extend", bench, "--by", "1h", "--reason", "No.")
    call("harness", "regrade", bench, "row-0001", "--reason", "A test.")
    assert audit(bench).verification.ok and not audit(bench).verification.owned


def test_a_backup_of_a_live_contest_can_be_served_in_its_place(bench, host, tmp_path):
    invitation = invited(bench)
    host.client(invitation.token).submit(candidate(tmp_path / "naps", NAPPING), promote=True)
    assert "inside the benchmark" in refusal("harness", "backup", bench, "--out", bench.root / "x")
    call("harness", "backup", bench, "--out", "copy")
    host.kill()
    bench.root.rename("lost")
    with Host("copy") as restored:
        assert restored.client(invitation.token).finalize()["id"] == "cand-0001"
        assert document("harness", "close", "copy")["rows"][0]["score"] == 1
    assert document("harness", "audit", "copy")["ok"] and verify(Path("copy"), since=Path("lost")).ok


def test_entrants_are_invited_from_a_table(bench):
    configure(bench, runs={"attempts": 1})
    Path("teams.csv").write_text("Team;Email\nada;a@example.com\n\nbob;b@example.com\n")
    found = document("harness", "invite", bench, "--from", "teams.csv")["invitations"]
    assert [each["entrant"] for each in found] == ["ada", "bob"] and found[0]["deadline"] == found[1]["deadline"]
    assert "used 1 of 1" in refusal("harness", "invite", bench, "--entrant", "cy", "--entrant", "bob")
    assert len(rows(bench)) == 2


def test_a_rush_at_the_deadline_loses_no_choice_though_the_server_is_killed(bench, tmp_path):
    with Host(bench.root) as host:
        invitations = inviting.invite(
            bench, [f"entrant {n}" for n in range(30)], deadline=(deadline := time.time() + 14)
        )
        folder = candidate(tmp_path / "good")
        chosen, _ = rush(host, invitations, deadline, folder, meanwhile=lambda: kill_twice(host, deadline))
        eventually(lambda: "pending" not in (bench.board / "table.json").read_text(), 120)
    found = audit(bench).verification
    assert found.ok and not mishandled(found.board.rows.values(), chosen) and sum(map(len, chosen.values())) > 30


def asked_on_a_terminal(*command, **options):
    """What the command asks. The answer is no."""
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    assert subprocess.run(argv(*command), stdin=theirs, stdout=theirs, stderr=theirs, **options).returncode == 1
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        return screen.read(4096).decode()


def test_a_person_is_asked_before_a_step_that_loses_work(bench, host, tmp_path):
    ada, _ = invited(bench), invited(bench, "bob")
    client, env = host.client(ada.token), {**os.environ, "RUNNER_URL": host.url, "RUNNER_TOKEN": ada.token}
    client.submit(candidate(tmp_path / "first", CONSTANT), promote=True), client.submit(candidate(tmp_path / "later"))
    assert "and not the later cand-0002" in asked_on_a_terminal("runner", "finalize_candidate", env=env)
    asked = asked_on_a_terminal("harness", "close", bench)
    assert "ends 2 runs" in asked and "nothing would be graded, for bob." in asked and client.status()["open"]
