"""`is_owned` reports the lock of exactly one file, and does not disturb its owner."""

import subprocess
import sys
import threading
from contextlib import closing

from moot_harness.records.ownership import Ownership, is_owned

# Two new tmpfs file systems number their inodes alike.
LOCK_SAME_INODE = """
from pathlib import Path
from filelock import FileLock
from moot_harness.records.ownership import is_owned

paths = [Path(disk, "rows/row-0001.lock") for disk in ("first", "second")]
for path in paths:
    path.parent.mkdir()
    path.touch()
assert paths[0].stat().st_ino == paths[1].stat().st_ino
with FileLock(paths[0]):
    print([is_owned(path.with_suffix("")) for path in paths])
"""


def test_a_lock_on_the_same_inode_number_of_another_disk_owns_nothing(tmp_path):
    mounts = ["--dev-bind", "/", "/", "--tmpfs", tmp_path / "first", "--tmpfs", tmp_path / "second"]
    command = ["bwrap", *mounts, sys.executable, "-c", LOCK_SAME_INODE]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout == "[True, False]\n", process.stderr


def test_a_row_is_owned_until_it_is_released(tmp_path):
    row_directory = tmp_path / "rows/row-0001"
    with closing(Ownership(tmp_path)) as ownership:
        assert not is_owned(row_directory)
        ownership.take(row_directory)
        assert is_owned(row_directory)
        ownership.release(row_directory)
        assert not is_owned(row_directory)


def test_asking_who_owns_a_row_never_makes_taking_it_fail(tmp_path):
    row_directory = tmp_path / "rows/row-0001"
    stop = threading.Event()

    def ask_repeatedly():
        while not stop.wait(0.0002):
            is_owned(row_directory)

    thread = threading.Thread(target=ask_repeatedly)
    thread.start()
    try:
        with closing(Ownership(tmp_path)) as ownership:
            for _ in range(200):
                assert ownership.take(row_directory)
                ownership.release(row_directory)
    finally:
        stop.set()
        thread.join()
