"""Measures a sandbox from outside. Rlimits bound one process or file; these are the totals."""

import os
import time
from contextlib import suppress
from pathlib import Path

from moot_harness.bench.settings import SandboxLimits
from moot_harness.sandboxes.interface import Breach, Mount
from moot_schemas.units import show_size
from moot_schemas.wire import Fault

SCRATCH = ("/tmp", "/dev/shm")
MAX_SCRATCH_FILES = 200_000
_PAGE = os.sysconf("SC_PAGE_SIZE")
_GONE = (FileNotFoundError, ProcessLookupError, NotADirectoryError)


def breach(root: str, limits: SandboxLimits) -> Breach | None:
    """`root` is the sandbox's own root folder, as /proc shows it. Its first process is ours, and not counted."""
    found = _breach(root, limits)
    return found if found and os.path.exists(f"{root}/proc/1") else None  # else its mounts were already being undone


def _breach(root: str, limits: SandboxLimits) -> Breach | None:
    tasks, resident = 0, {}
    with suppress(*_GONE, PermissionError):  # a sandbox that has just ended has no root
        for pid in os.listdir(f"{root}/proc"):
            if pid.isdigit() and pid != "1":
                with suppress(*_GONE):
                    threads = os.listdir(f"{root}/proc/{pid}/task")
                    tasks += len(threads)
                    # The last thread, because the first reports no memory once it has exited.
                    thread = f"{root}/proc/{pid}/task/{threads[-1] if threads else pid}"
                    resident[thread] = int(_read(f"{thread}/statm").split()[1]) * _PAGE
        if tasks > limits.processes:
            return Breach(Fault.PROCESSES, f"went past its limit of {limits.processes} processes and threads")
        if sum(resident.values()) > limits.memory and sum(map(_share, resident.items())) > limits.memory:
            return Breach(Fault.MEMORY, f"went past its memory limit of {show_size(limits.memory)}")
        for folder in SCRATCH:
            disk = os.statvfs(root + folder)
            if disk.f_bavail == 0 or disk.f_files - disk.f_ffree > MAX_SCRATCH_FILES:
                return Breach(Fault.DISK, f"filled its {show_size(limits.scratch)} of {folder}")
    return None


def _share(process: tuple[str, int]) -> int:
    """Resident memory with shared pages divided among their users. It is slow to read, so it is the second look."""
    folder, resident = process
    try:
        lines = _read(f"{folder}/smaps_rollup").splitlines()
        return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(b"Pss:"))
    except PermissionError:
        return resident
    except _GONE:
        return 0


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(4096)


def overfull(mount: Mount) -> Breach | None:
    """Adds up a writable mount, following no link. Each file costs at least a block."""
    used, folders = 0, [str(mount.source)]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with suppress(*_GONE):
                        info = entry.stat(follow_symlinks=False)
                        used += max(info.st_blocks * 512, 4096)
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
        except _GONE:
            continue
        except OSError:
            return Breach(Fault.DISK, f"made a folder in {mount.target} that cannot be measured")
        if mount.quota is not None and used > mount.quota:
            return Breach(Fault.DISK, f"went past its limit of {show_size(mount.quota)} in {mount.target}")
    return None


def hand_over(folder: Path, user: int) -> None:
    """Make a folder the sandbox user's, following no link."""
    if folder.stat().st_uid != user:
        for parent, folders, files in os.walk(folder):
            for name in (*folders, *files):
                os.lchown(os.path.join(parent, name), user, user)
        os.chown(folder, user, user)


def get_available_memory() -> int:
    """Return the bytes that new processes could use without swapping."""
    return 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])


class Machine:
    """What this machine has had to spare since it was last asked."""

    def __init__(self) -> None:
        self._at, self._idle = time.monotonic(), self._idle_seconds()

    def room_for(self, memory: int) -> int:
        """How many more sandboxes would each have a core and so much memory."""
        before, self._at, self._idle = (self._at, self._idle), time.monotonic(), self._idle_seconds()
        cores = (self._idle - before[1]) / (self._at - before[0])
        return min(int(cores + 0.4), get_available_memory() // memory)

    @staticmethod
    def _idle_seconds() -> float:
        ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        lines = [line.split() for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu")]
        return sum(int(line[4]) for line in lines if line[0] in ours) / os.sysconf("SC_CLK_TCK")
