"""A benchmark that the released Moot wrote keeps working. fixtures/release/write_benchmarks.py says what it holds."""

import json
import re
import socket
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from in_process import invoke_command, invoke_json
from release_fixture import answer_call, extract_benchmark, read_stored_base_url, write_candidate
from release_interface import SNAPSHOT_PATH, read_first_id
from support import all_text, entries

RELEASED_STATUSES = {
    "row-0001": ("debate", "official"),
    "row-0002": ("model-judge", "invalidated"),
    "row-0003": ("faulty", "official"),
    "row-0004": ("constant", "invalidated"),
    "row-0005": ("perfect", "legacy"),
    "row-0006": ("scripted", "official"),
    "row-0007": ("final-model", "official"),
    "row-0008": ("no-artifact", "no_artifact"),
    "row-0009": ("interrupted", "provisional"),
    "row-0010": ("agent", "official"),
    "row-0011": ("agent-outage", "provisional"),
    "row-0012": ("agent-other-effort", "provisional"),
    "row-0013": ("shell", "official"),
    "row-0014": ("team-a", "official"),
    "row-0015": ("team-b", "official"),
    "row-0016": ("model-judge", "official"),
    "legacy-0001": ("earlier-judge", "legacy"),
}
PENDING_ROW = "row-0017"
ROWS_WITH_CALLS = ("row-0001", "row-0002", "row-0016")


@pytest.fixture
def active(tmp_path, server):
    server.answer = answer_call
    return extract_benchmark(tmp_path, "active", server.url)


@pytest.fixture
def retired(tmp_path, server):
    return extract_benchmark(tmp_path, "retired", server.url)


@pytest.fixture(params=["active", "retired"])
def either(request):
    return request.getfixturevalue(request.param)


def read_rows(bench):
    return {row["id"]: row for row in invoke_json("leaderboard show", bench)["rows"]}


def assert_verifies_and_audits(bench):
    assert invoke_json("leaderboard verify", bench)["ok"]
    assert invoke_json("harness audit", bench)["ok"]


def test_the_fixture_has_every_released_event_and_plan(active):
    event_keys = json.loads(SNAPSHOT_PATH.read_text())["declarations"]["events"]
    released_tags = set(re.findall(r"<(\w+)>", " ".join(event_keys)))
    with closing(sqlite3.connect(active / "private/ledger.sqlite")) as ledger:
        events = ledger.execute("SELECT kind, body FROM events").fetchall()
    plan_tags = {json.loads(body)["plan"]["type"] for kind, body in events if kind == "Opened"}
    assert {kind for kind, _ in events} | plan_tags == released_tags | {"Sampled"}


def test_the_fixture_has_every_released_kind_of_log_entry(retired):
    entry_keys = json.loads(SNAPSHOT_PATH.read_text())["declarations"]["harness schema entry"]
    released_fields = {key[1:] for key in entry_keys if re.fullmatch(r"\.\w+", key)}
    used_fields = {field for entry in entries(retired / "board") for field, value in entry.items() if value}
    assert used_fields == released_fields


def test_the_fixture_names_no_directory_of_the_machine_that_wrote_it(either):
    assert re.findall(r"(?<![\w.])/(?:work|tmp|root|home|usr|opt)/\w.{0,40}", all_text(either)) == []


def test_every_row_keeps_its_entrant_and_status(either):
    statuses = {row_id: (row["entrant"], row["status"]) for row_id, row in read_rows(either).items()}
    pending_statuses = {PENDING_ROW: ("pending", "pending")} if either.name == "active" else {}
    assert statuses == RELEASED_STATUSES | pending_statuses


def test_a_released_run_that_was_cut_short_keeps_its_score(active):
    rows = read_rows(active)
    assert rows["row-0009"]["score"] == rows["row-0011"]["score"] == rows["row-0001"]["score"] > 0.9


def test_it_verifies_and_audits(either):
    assert_verifies_and_audits(either)


def test_its_site_has_a_page_for_every_row(either):
    invoke_command("leaderboard site", either, "--out", "site")
    assert {path.stem for path in Path("site").rglob("*.html")} >= RELEASED_STATUSES.keys()


@pytest.mark.parametrize("row_id", [*ROWS_WITH_CALLS, "row-0003", "row-0007", "row-0009", "row-0011", "row-0015"])
def test_a_row_reproduces_with_no_new_call(active, server, row_id):
    reproduction = invoke_json("harness reproduce", active, row_id)
    assert reproduction["ok"]
    assert {(run["calls"] > 0, run["unrecorded"]) for run in reproduction["runs"]} == {(row_id in ROWS_WITH_CALLS, 0)}
    assert server.calls + server.probes == []


def test_a_row_of_the_retired_copy_reproduces(retired):
    assert invoke_json("harness reproduce", retired, "row-0016")["ok"]


def test_a_debate_is_exported_with_its_recorded_calls(either):
    invoke_command("harness export", either, "row-0001", "--out", "exported")
    transcripts = Path("exported/run-0001/transcripts.jsonl").read_text().splitlines()
    assert len(transcripts) == 17
    assert all("I compared the numbers." in transcript for transcript in transcripts)


def test_an_agents_run_is_exported_with_its_workspace(active):
    invoke_command("harness export", active, "row-0010", "--out", "exported")
    assert Path("exported/run-0011/workspace/agent.py").is_file()


def test_a_transcript_shows_the_recorded_calls(either):
    item_id = read_first_id(either / "private/exams/1/hidden.jsonl")
    assert "I compared the numbers." in invoke_command("harness transcript", either, "run-0001", item_id).stdout


def test_every_runs_timeline_is_shown(active):
    run_ids = [run["id"] for row in read_rows(active).values() for run in row["runs"]]
    assert len(run_ids) >= 18
    for run_id in run_ids:
        assert invoke_json("harness timeline", active, run_id)["runs"][run_id]


def test_its_pending_row_resumes(active):
    [row] = invoke_json("harness resume", active)["rows"]
    assert (row["id"], row["status"]) == (PENDING_ROW, "official")
    assert row["score"] == read_rows(active)["row-0001"]["score"]
    assert_verifies_and_audits(active)


@pytest.mark.parametrize(
    ("options", "entrant", "attempt"), [([], "newcomer", 1), (["--entrant", "faulty"], "faulty", 2)]
)
def test_it_takes_a_new_row(active, options, entrant, attempt):
    invoke_command("harness grade", active, write_candidate("newcomer"), *options)
    rows = read_rows(active)
    row = rows["row-0018"]
    assert (row["entrant"], row["attempt"], row["status"]) == (entrant, attempt, "official")
    assert row["score"] == rows["row-0001"]["score"]
    assert_verifies_and_audits(active)


def test_the_retired_copy_takes_no_new_row(retired):
    result = invoke_command("harness grade", retired, write_candidate("newcomer"), expected_status=1)
    assert "retired" in result.stderr


def test_its_oracle_checks_the_labels_again(active):
    assert "amend" in invoke_command("harness exam check", active).output


def test_a_regrade_finds_the_released_calls_in_the_cache(tmp_path, server, monkeypatch):
    """A cache key covers `base_url`, so the stored one stays, and its connections are redirected to `server`."""
    bench = extract_benchmark(tmp_path, "active", read_stored_base_url())
    connect = socket.socket.connect
    server_address = ("127.0.0.1", urlsplit(server.url).port)

    def redirect_connection(connection, address):
        return connect(connection, server_address if connection.family == socket.AF_INET else address)

    monkeypatch.setattr(socket.socket, "connect", redirect_connection)
    invoke_command("harness invalidate", bench, PENDING_ROW, "--reason", "A test.")
    invoke_command("harness regrade", bench, "row-0016", "--reason", "A test.")
    rows = read_rows(bench)
    assert rows["row-0018"]["score"] == rows["row-0016"]["score"]
    assert server.calls == []
