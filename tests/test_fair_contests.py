"""No entrant can keep another from its feedback, its choice or its row."""

import asyncio
import json
import os
import subprocess
import urllib.error
import urllib.request

import pytest

from hosting import Host
from moot_harness.contests import inviting, orders
from moot_harness.records.calls import reading_calls
from moot_leaderboard.log import read_board
from moot_schemas.errors import Refused
from standin import error
from support import (
    call,
    candidate,
    configure,
    document,
    make_bench,
    play,
    protocol,
    refusal,
    rows,
    small_bench,
    started,
    wait_until,
    with_models,
)

HANGS_ON_IMPORT = "import time; time.sleep(600)"
HANGS_ON_ITEMS = "import time\ndef judge(item): time.sleep(600)"
# Far above what an honest candidate needs on a loaded machine, and below the limits that the hanging ones run into.
TIMEOUT_SECONDS = 40
LONG_LIMITS = {"load_time": "5m", "item_time": "5m", "memory": "200 MB"}


def invite_clients(bench, host, count):
    invitations = inviting.invite(bench, [f"team-{index}" for index in range(count)])
    return [host.client(invitation.token) for invitation in invitations]


def wait_for_state(client, state, candidate_id="cand-0001"):
    def get_report():
        report = client.report(candidate_id, wait=state in ("scored", "unscored"))
        return report if report["state"] == state else None

    return wait_until(get_report, f"{candidate_id} is {state}", TIMEOUT_SECONDS)


def get_health(host):
    try:
        return json.load(urllib.request.urlopen(f"{host.url}/healthz"))
    except urllib.error.HTTPError as error:
        return json.load(error)


@pytest.mark.parametrize("hanging_code", [HANGS_ON_IMPORT, HANGS_ON_ITEMS], ids=["import", "items"])
def test_hanging_entrants_on_every_core_delay_neither_feedback_nor_rows(bench, tmp_path, hanging_code):
    configure(bench, candidate=LONG_LIMITS)
    with Host(bench.root) as host:
        *hanging_clients, honest_client = invite_clients(bench, host, max(os.process_cpu_count(), 2) + 1)
        for client in hanging_clients:
            client.submit(candidate(tmp_path / "hangs", hanging_code), promote=True)
        honest_client.submit(candidate(tmp_path / "honest"), promote=True)
        assert wait_for_state(honest_client, "scored")["public_score"] == 1
        orders.order_close(bench)
        row = wait_until(lambda: honest_client.status()["result"], "the honest row is published", TIMEOUT_SECONDS)
        assert row["score"] == 1


def test_hanging_imports_delay_no_check_on_a_machine_without_spare_memory(bench, tmp_path):
    configure(bench, candidate=LONG_LIMITS | {"memory": "100000 GiB"})
    with Host(bench.root, "--at-once", 2) as host:
        *hanging_clients, honest_client = invite_clients(bench, host, 3)
        for client in hanging_clients:
            client.submit(candidate(tmp_path / "hangs", HANGS_ON_IMPORT))
        honest_client.submit(candidate(tmp_path / "honest"))
        assert wait_for_state(honest_client, "scored")["public_score"] == 1


def test_a_cancelled_call_is_charged_on_record_and_not_at_its_full_cap(bench, server, tmp_path):
    server.answer = lambda request: asyncio.sleep(60)
    with_models(bench, server.model(concurrency=2), budget={"run_tokens": 1_000_000})
    with Host(bench.root) as host:
        [client] = invite_clients(bench, host, 1)
        client.submit(protocol(tmp_path / "prompt", "answer-only"))
        wait_until(lambda: len(server.calls) == 2, "two calls are in flight")
        client.cancel_scoring("cand-0001")
        charged_tokens = 1_000_000 - client.status()["tokens_left"]
    with reading_calls(bench.private) as record:
        assert record.charged("run-0001")[0] == charged_tokens
    assert 2 * 1024 < charged_tokens < 5000


def test_a_timeout_gives_the_only_slot_to_a_waiting_run(bench, tmp_path):
    configure(bench, candidate={"item_time": "3s"})
    with Host(bench.root, "--at-once", 1) as host:
        hanging_client, honest_client = invite_clients(bench, host, 2)
        hanging_client.submit(candidate(tmp_path / "hangs", HANGS_ON_ITEMS), promote=True)
        honest_client.submit(candidate(tmp_path / "honest"), promote=True)
        orders.order_close(bench)
        wait_until(lambda: read_board(bench.root).is_published("row-0002"), "the honest row is out", TIMEOUT_SECONDS)
        assert not read_board(bench.root).is_published("row-0001")


def test_public_scoring_gives_up_on_repeated_timeouts_and_the_exam_does_not(tmp_path):
    bench = configure(small_bench(tmp_path, hidden=5, public=20), candidate={"item_time": "0.2s"})
    with Host(bench.root) as host:
        [client] = invite_clients(bench, host, 1)
        client.submit(candidate(tmp_path / "hangs", HANGS_ON_ITEMS), promote=True)
        assert "exceeded `item_time`" in wait_for_state(client, "unscored")["problem"]
        [row] = document("harness", "close", bench)["rows"]
    assert (row["status"], row["public_score"], row["runs"][0]["faults"]) == ("official", None, {"timeout": 5})


@pytest.mark.parametrize("hanging_code", [HANGS_ON_IMPORT, HANGS_ON_ITEMS], ids=["import", "items"])
def test_cancelled_scoring_frees_the_queue_and_stays_cancelled(bench, tmp_path, hanging_code):
    configure(bench, candidate=LONG_LIMITS)
    with Host(bench.root) as host:
        [invitation] = inviting.invite(bench, ["ada"])
        client = host.client(invitation.token)
        client.submit(candidate(tmp_path / "hangs", hanging_code))
        wait_for_state(client, "checking" if hanging_code == HANGS_ON_IMPORT else "scoring")
        environment = os.environ | {"RUNNER_URL": host.url, "RUNNER_TOKEN": invitation.token}
        assert "was cancelled" in call("runner", "cancel_scoring", "cand-0001", env=environment).stdout
        host.kill()
        host.start()
        client.submit(candidate(tmp_path / "fixed"))
        assert wait_for_state(client, "scored", "cand-0002")["public_score"] == 1


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 40 MiB, of which the harness reserves 4 MiB."""
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", mount_point]).returncode:
        pytest.skip("Mounting a small file system needs root")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


def make_large_candidate(directory, mebibytes):
    return candidate(directory, **{"weights.bin": os.urandom(mebibytes * 2**20)})


def test_an_upload_cannot_take_the_space_that_the_ledger_needs(small_disk, tmp_path):
    bench = make_bench(small_disk)
    with Host(bench.root) as host:
        [client] = invite_clients(bench, host, 1)
        client.submit(candidate(tmp_path / "small"))
        with pytest.raises(Refused, match="disk"):
            client.submit(make_large_candidate(tmp_path / "large", 38))
        assert client.promote("cand-0001")["id"] == "cand-0001"


def test_one_run_cannot_take_the_space_of_the_others(small_disk, tmp_path):
    bench = make_bench(small_disk)
    with Host(bench.root) as host:
        greedy_client, modest_client = invite_clients(bench, host, 2)
        wait_until(lambda: get_health(host)["open"] == 2, "the server has both runs")
        with pytest.raises(Refused, match="share of the harness's disk"):
            greedy_client.submit(make_large_candidate(tmp_path / "large", 25))
        assert modest_client.submit(make_large_candidate(tmp_path / "medium", 12))["id"] == "cand-0001"


def test_health_reports_a_full_disk(small_disk):
    bench = make_bench(small_disk)
    with Host(bench.root) as host:
        assert get_health(host)["ok"]
        (small_disk / "filler").write_bytes(bytes(36 * 2**20))
        assert get_health(host)["problems"] == ["disk_full"]


def test_health_reports_that_public_scoring_fails(bench, server, tmp_path):
    with_models(bench, server.model(), budget={"run_tokens": 10**7})
    with Host(bench.root) as host:
        [client] = invite_clients(bench, host, 1)
        server.answer = server.probe = lambda request: error(401)
        client.submit(protocol(tmp_path / "prompt", "answer-only"))
        wait_for_state(client, "unscored")
        assert not get_health(host)["ok"]


def test_a_contest_does_not_start_without_a_spend_limit(bench, server):
    message = refusal("harness", "invite", with_models(bench, server.model()), "--entrant", "ada")
    assert "`run_cost`" in message
    assert rows(bench) == []


def test_repeating_a_killed_invitation_gives_every_row_a_token(bench):
    arguments = [word for index in range(40) for word in ("--entrant", f"team-{index}")]
    with started("harness", "invite", bench, *arguments):
        wait_until((bench.board / "log" / "000003.json").exists, "two rows have opened")
    invitations = document("harness", "invite", bench, *arguments)["invitations"]
    assert [invitation["row"] for invitation in invitations] == [row["id"] for row in rows(bench)]
    with Host(bench.root) as host:
        assert host.client(invitations[0]["token"]).status()["entrant"] == "team-0"


def test_public_scoring_cannot_spend_the_exams_share_of_the_budget(tmp_path, server):
    # A call is charged 110 tokens, so the public split takes 2,200 and the exam 4,400.
    bench = with_models(make_bench(tmp_path), server.model(max_tokens=10), budget={"run_tokens": 9000})
    protocol(tmp_path / "work" / "prompt", "answer-only")
    row, _ = play(bench, "for _ in 1 2 3 4; do runner submit_candidate --model-dir prompt --promote; done")
    assert (row["score"], row["runs"][0]["faults"]) == (1, {})
