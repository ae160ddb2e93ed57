"""A command that is killed while it fills a staging directory leaves nothing beside its output."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from moot_harness.board.backup import backup
from release_fixture import extract_benchmark
from support import eventually, processes_with, sums, write_jsonl

# Stops at the rename that would give the finished staging directory its name.
STOP_BEFORE_RENAME = """
import sys, time
from moot_harness.cli import main

def stop_before_rename(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/output/result"):
        print("staged", flush=True)
        time.sleep(300)

sys.addaudithook(stop_before_rename)
main()
"""
COMMANDS = {
    "backup": ["backup", "active", "--out", "output/result"],
    "export": ["export", "active", "row-0001", "--out", "output/result"],
    "init": ["init", "output/result", "--task", "verify", "--from", "items.jsonl"],
}


@pytest.fixture
def output_directory(tmp_path, server):
    extract_benchmark(tmp_path, "active", server.url)
    write_jsonl(Path("items.jsonl"), sums(0, 20))
    (tmp_path / "output").mkdir()
    return tmp_path / "output"


@contextmanager
def start_until_staged(arguments):
    command = [sys.executable, "-c", STOP_BEFORE_RENAME, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == "staged\n"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_killed_command_leaves_no_staging_directory(output_directory, command):
    with start_until_staged(COMMANDS[command]) as process:
        assert len(os.listdir(output_directory)) == 1
        os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: not os.listdir(output_directory))


def test_the_next_backup_removes_what_a_power_failure_left(output_directory, bench):
    with start_until_staged(COMMANDS["backup"]):
        for pid in processes_with(f"{output_directory}/."):
            os.kill(pid, signal.SIGKILL)
    assert len(os.listdir(output_directory)) == 1
    backup(bench, output_directory / "later")
    assert os.listdir(output_directory) == ["later"]


def test_a_backup_keeps_the_staging_directory_of_a_running_one(output_directory, bench):
    with start_until_staged(COMMANDS["backup"]):
        [staging_directory] = output_directory.iterdir()
        backup(bench, output_directory / "later")
        assert any(staging_directory.rglob("ledger.sqlite"))
