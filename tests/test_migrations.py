"""Stored data of an earlier version is migrated once and atomically. Damaged or newer data gets advice that fits."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from moot_harness.oracles.problems import Oracle
from moot_harness.records.database import Database
from moot_schemas.errors import HarnessFault, Refused
from moot_schemas.migrations import StoredFormat
from moot_schemas.places import read_pointer

DATABASE_PATH = Path("scores.sqlite")
FIRST_SCHEMA = "CREATE TABLE scores (value INTEGER); INSERT INTO scores VALUES (1);"
SECOND_SCHEMA = "CREATE TABLE scores (value INTEGER, unit TEXT);"
# Each process reads version 1 before any of them migrates, since they all wait for the test's file lock.
OPEN_DATABASE = """
import sys
from pathlib import Path
from moot_harness.records.database import Database
from moot_schemas.migrations import StoredFormat

sys.addaudithook(lambda event, arguments: event == "fcntl.flock" and print("locking", flush=True))
stored_format = StoredFormat(lambda connection: connection.execute("UPDATE scores SET value = value * 100"))
Database(Path("scores.sqlite"), "", stored_format).close()
"""


def add_unit(connection):
    connection.execute("ALTER TABLE scores ADD COLUMN unit TEXT DEFAULT 'percent'")
    connection.execute("UPDATE scores SET value = value * 100")


def read_database():
    """Return the stored version and rows, as a reader without migrations sees them."""
    with closing(sqlite3.connect(DATABASE_PATH)) as connection:
        [(version,)] = connection.execute("PRAGMA user_version")
        return version, connection.execute("SELECT * FROM scores").fetchall()


@pytest.fixture
def first_version():
    Database(DATABASE_PATH, FIRST_SCHEMA, StoredFormat(), create=True).close()


@pytest.mark.parametrize(("stored_version", "expected_steps"), [(1, ["first", "second"]), (2, ["second"]), (3, [])])
def test_only_later_migrations_run_and_in_order(stored_version, expected_steps):
    steps = []
    stored_format = StoredFormat(lambda data: data.append("first"), lambda data: data.append("second"))
    stored_format.migrate(steps, stored_version, "file")
    assert steps == expected_steps


@pytest.mark.parametrize("stored_version", [0, -1, None, "1", 1.0, True])
def test_a_version_that_is_no_positive_integer_is_damage(stored_version):
    with pytest.raises(Refused, match="file is damaged"):
        StoredFormat().migrate({}, stored_version, "file")


def test_a_database_is_migrated_once(first_version):
    for _ in range(2):
        Database(DATABASE_PATH, SECOND_SCHEMA, StoredFormat(add_unit)).close()
    assert read_database() == (2, [(100, "percent")])


def test_a_new_database_gets_the_current_schema_without_a_migration():
    Database(DATABASE_PATH, SECOND_SCHEMA, StoredFormat(add_unit), create=True).close()
    assert read_database() == (2, [])


@pytest.mark.parametrize(
    ("failing_step", "error_type"),
    [(lambda connection: connection.execute("DROP TABLE absent"), HarnessFault), (lambda _: 1 / 0, ZeroDivisionError)],
)
def test_a_failed_migration_rolls_back_the_earlier_steps_too(first_version, failing_step, error_type):
    with pytest.raises(error_type):
        Database(DATABASE_PATH, SECOND_SCHEMA, StoredFormat(add_unit, failing_step))
    assert read_database() == (1, [(1,)])


def test_two_processes_that_open_a_database_at_once_migrate_it_once(first_version):
    command = [sys.executable, "-c", OPEN_DATABASE]
    with FileLock(DATABASE_PATH.with_suffix(".lock")):
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
        assert [process.stdout.readline() for process in processes] == ["locking\n"] * 2
    for process in processes:
        process.communicate()
        assert process.returncode == 0
    assert read_database() == (2, [(100,)])


def test_a_database_of_a_newer_version_is_refused_and_unchanged():
    Database(DATABASE_PATH, FIRST_SCHEMA, StoredFormat(add_unit), create=True).close()
    with pytest.raises(Refused, match=r"has format version 2, and this Moot reads up to version 1\. Upgrade Moot"):
        Database(DATABASE_PATH, FIRST_SCHEMA, StoredFormat())
    assert read_database() == (2, [(1,)])


def test_an_oracle_of_a_newer_version_is_refused():
    Path("oracle.json").write_text(json.dumps({"version": 99, "tasks": []}))
    with pytest.raises(Refused, match=r"oracle\.json has format version 99.*Upgrade Moot"):
        Oracle.read(Path("oracle.json"))


def test_a_pointer_of_a_newer_version_is_refused(tmp_path):
    Path(".moot.json").write_text(json.dumps({"version": 99, "bench": "bench", "door": None}))
    with pytest.raises(Refused, match=r"\.moot\.json has format version 99.*Upgrade Moot"):
        read_pointer(tmp_path)


def test_a_released_pointer_is_read(tmp_path):
    Path(".moot.json").write_text('{"version": 1, "bench": "/bench", "door": "/bench/door"}\n')
    assert read_pointer(tmp_path) == (Path("/bench"), Path("/bench/door"))
