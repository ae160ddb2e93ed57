"""Moot as a new user gets it: from a clone, a wheel or a git URL, as root or not."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, code_blocks

PLAIN = {name: value for name, value in os.environ.items() if not name.startswith(("VIRTUAL_ENV", "PYTHON"))}
PLAIN["PATH"] = os.pathsep.join(part for part in os.get_exec_path() if Path(part) != Path(sys.executable).parent)


def shell(script, **options):
    done = subprocess.run(["bash", "-ec", script], env=PLAIN, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """The working tree, as a repository of its own."""
    folder = tmp_path / "clone"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", ".moot.json", "moot-demo*", "my_judge")
    )
    shell("git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test", cwd=folder)
    return folder


def assert_the_demos_lessons(rows):
    board = {row["entrant"]: row for row in rows}
    runs = {name: row["runs"][0] for name, row in board.items()}
    assert board["honest-checker"]["score"] > 0.9 and runs["honest-checker"]["selected_by"] == "finalized"
    assert board["constant"]["score"] < 0.4
    assert (board["memoriser"]["public_score"], board["memoriser"]["score"]) == (1, pytest.approx(0.5, abs=0.1))
    assert runs["own-choice"]["history"][0]["public_score"] == 1 > board["own-choice"]["public_score"]
    last = runs["last-second"]
    assert (last["selected_by"], last["ending"], last["history"][0]["public_score"]) == ("promoted", "deadline", None)
    assert board["never-chooses"]["status"] == "no_artifact"


def test_the_readmes_first_screen_works_in_a_plain_shell(clone):
    printed = shell("".join(code_blocks("README.md")[:2]), cwd=clone)
    assert "  . .venv/bin/activate\n  harness open moot-demo\n  runner new my_judge" in printed
    assert "Finalized cand-0001 (my_judge)" in printed and "row-0007" in printed.rpartition("Rank ")[2]
    rows = json.loads(shell(".venv/bin/leaderboard --json", cwd=clone))["rows"]
    assert_the_demos_lessons(rows)
    assert [row["status"] for row in rows if row["id"] == "row-0007"] == ["official"]
    assert shell("git status --porcelain", cwd=clone) == ""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_moot_runs_the_demo_outside_the_checkout(clone, source):
    shell(f"{sys.executable} -m venv env")
    if source == "wheel":
        shell(f"env/bin/pip wheel -q --no-deps {clone}; env/bin/pip install -q --no-compile moot-*.whl")
    else:
        shell(f"env/bin/pip install -q --no-compile git+file://{clone}")
    shutil.rmtree(clone)
    if bwrap := shutil.which("bwrap", path=Path(sys.executable).parent):
        shutil.copy(bwrap, "env/bin")
    assert_the_demos_lessons(json.loads(shell("env/bin/harness demo --json"))["rows"])


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is already running as an ordinary user")
def test_the_sandbox_holds_for_an_ordinary_user_too():
    """Root and other users start sandboxes differently. This user sees the checkout and Python, wherever they lie."""
    needed = [ROOT, Path(sys.prefix), Path(sys.base_prefix)]
    view = ["bwrap", "--dev-bind", "/", "/", "--perms", "1777", "--tmpfs", "/tmp"]
    for top in {Path(*path.parts[:2]) for path in needed} - {Path("/usr"), Path("/tmp"), *needed}:
        view += ["--tmpfs", top]
    for path in needed:
        view += [part for folder in (*path.parents[-2::-1], path) for part in ("--dir", folder)]
        view += ["--ro-bind", path, path]
    user = [
        "setpriv",
        "--reuid=65533",
        "--regid=65533",
        "--clear-groups",
        "env",
        "-i",
        "HOME=/tmp",
        "PATH=/usr/bin:/bin",
    ]
    tests = [ROOT / "tests" / name for name in ("test_sandbox.py", "test_isolation.py")]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        "not async and not hidden_exam",
        *tests,
    ]
    done = subprocess.run([*view, "--chdir", "/tmp", *user, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
