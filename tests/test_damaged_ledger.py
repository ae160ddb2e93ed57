"""A command that meets a damaged ledger says to restore a backup, and changes nothing."""

import os

import pytest

from in_process import invoke_command
from release_fixture import extract_benchmark, write_candidate


@pytest.mark.parametrize("command", ["harness audit", "harness grade"])
@pytest.mark.parametrize("file_size", [0, 50, 8192])
def test_an_empty_or_truncated_ledger_is_reported_as_damage(tmp_path, server, command, file_size):
    bench = extract_benchmark(tmp_path, "active", server.url)
    ledger_path = bench / "private/ledger.sqlite"
    os.truncate(ledger_path, file_size)
    entry_names = os.listdir(bench / "board/log")
    arguments = [write_candidate("newcomer")] if command == "harness grade" else []
    message = invoke_command(command, bench, *arguments, expected_status=3).stderr
    assert "ledger.sqlite" in message
    assert "Restore the whole benchmark directory" in message
    assert (ledger_path.stat().st_size, os.listdir(bench / "board/log")) == (file_size, entry_names)
