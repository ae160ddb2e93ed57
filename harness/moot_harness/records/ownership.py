"""Which process is at work on what. The kernel frees a lock when its process dies, so a free one means nobody."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

CONTEST = "contest"  # whoever owns this owns every remote run, which so needs no lock and no open file of its own


class Ownership:
    """Make it while holding the board's lock. `scratch` is for half-made files; those of the dead are swept away."""

    def __init__(self, private: Path) -> None:
        self._held: dict[Path, BaseFileLock] = {}
        root = private / "scratch"
        root.mkdir(exist_ok=True)
        for folder in {path.with_suffix("") for path in root.iterdir()}:
            if self.take(folder):
                self._sweep(folder)
        self.scratch = Path(tempfile.mkdtemp(dir=root))
        self.take(self.scratch)

    def take(self, folder: Path) -> bool:
        """False if anyone has it already, this process included."""
        folder.parent.mkdir(exist_ok=True)
        if folder not in self._held:
            lock = FileLock(folder.with_suffix(".lock"), blocking=False, thread_local=False)
            with _get_guard(folder), suppress(Timeout):
                lock.acquire()
                self._held[folder] = lock
                return True
        return False

    def release(self, folder: Path) -> None:
        self._held.pop(folder).release()

    def close(self) -> None:
        self._sweep(self.scratch)
        for folder in list(self._held):
            self.release(folder)

    def _sweep(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.with_suffix(".lock").unlink(missing_ok=True)
        self.release(folder)


def is_owned(folder: Path) -> bool:
    """Return whether a live process, this one included, has taken `folder`."""
    lock_path = folder.with_suffix(".lock")
    if not lock_path.exists():
        return False
    with _get_guard(folder), suppress(Timeout), FileLock(lock_path, blocking=False):
        return False
    return True


def _get_guard(folder: Path) -> BaseFileLock:
    """Return the lock that serializes attempts on the lock of `folder`, so that `is_owned` never makes `take` fail."""
    return FileLock(folder.parent.with_suffix(".lock"))
