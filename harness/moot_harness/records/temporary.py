"""Temporary directories that are removed even if their process is killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from moot_harness.records import cleanup

_PREFIX = ".moot-temporary-"
_LOCK_NAME = "lock"


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty directory below `parent`, by default the system's temporary directory. It may be renamed away.

    If this process is killed, a child process removes the directory. If both die, as in a power failure, the next
    call with the same `parent` removes it.
    """
    remove_abandoned_directories(_PREFIX, parent)
    with create_locked_directory(_PREFIX, parent) as directory, _remove_at_exit(directory):
        content_directory = directory / "content"
        content_directory.mkdir()
        yield content_directory


@contextmanager
def create_locked_directory(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    """Yield a temporary directory with a lock file, which the kernel unlocks when this process dies."""
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name,
        FileLock(Path(name, "locking"), thread_local=False),
    ):
        Path(name, "locking").rename(Path(name, _LOCK_NAME))  # so that no process sees it before it is locked
        yield Path(name)


def is_abandoned(directory: Path) -> bool:
    """Return whether `directory`, from `create_locked_directory`, is gone or has no live owner."""
    with suppress(Timeout, OSError):
        if directory.exists():
            FileLock(directory / _LOCK_NAME, blocking=False).acquire().lock.release()
        return True
    return False


def remove_abandoned_directories(prefix: str, parent: Path | None = None) -> None:
    for lock_path in Path(parent or tempfile.gettempdir()).glob(f"{prefix}*/{_LOCK_NAME}"):
        if is_abandoned(lock_path.parent):
            cleanup.remove_tree(str(lock_path.parent))


@contextmanager
def _remove_at_exit(directory: Path) -> Iterator[None]:
    """Remove `directory` when the block ends or this process dies. Either closes the child's standard input."""
    command = [sys.executable, "-I", "-S", cleanup.__file__, str(directory.absolute())]
    # In a session of its own, the child survives a signal to this process group.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    ):
        yield
