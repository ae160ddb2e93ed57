"""Starts sandboxes with bubblewrap: no network, no privileges, and only the mounts that are asked for."""

import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property, partial
from pathlib import Path

from moot_harness.sandboxes import furnishing, seccomp
from moot_harness.sandboxes.furnishing import NOBODY
from moot_harness.sandboxes.interface import Mount, NoSandbox, Spec
from moot_harness.sandboxes.process import Wrapped
from moot_harness.sandboxes.python import Python
from moot_harness.sandboxes.running import Sandbox
from moot_harness.sandboxes.usage import SCRATCH, hand_over
from moot_runner.descriptors import memory_file
from moot_schemas.errors import HarnessFault

INSTALL = "Install it with `apt-get install bubblewrap`, or `dnf`, `pacman` or `zypper` likewise."


class Bubblewrap:
    """`hidden` is a folder that no sandbox sees, even where it lies inside something mounted."""

    image: str | None = None

    def __init__(self, python: Python, hidden: Path | None = None) -> None:
        self.python, self._hidden = python, hidden
        if sys.platform != "linux":
            raise HarnessFault("The harness needs Linux for its sandboxes. `runner` and `leaderboard` do not.")
        # Beside the interpreter is where `make` puts a copy for a user who may not install packages.
        search = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
        program = shutil.which("bwrap", path=search)
        if program is None:
            raise NoSandbox(f"There is no sandbox, because bubblewrap is missing. {INSTALL}")
        self.program = os.path.abspath(program)

    @cached_property
    def version(self) -> str:
        return subprocess.run([self.program, "--version"], capture_output=True, text=True).stdout.strip()

    @asynccontextmanager
    async def start(self, spec: Spec) -> AsyncIterator[Sandbox]:
        with ExitStack() as cleanup:
            files = {path: text.encode() for path, text in furnishing.files(self.python, 1000, 1000).items()}
            data = {path: _in_memory(content, cleanup) for path, content in files.items()}
            rules = _in_memory(seccomp.program(), cleanup)
            sandbox = Wrapped(spec, partial(self._command, spec, data, rules), [*data.values(), rules])
        try:
            if os.geteuid() == 0:
                sandbox.hand_streams_to(NOBODY)
            await sandbox.started()
            yield sandbox
        finally:
            await sandbox.close()

    def _command(
        self, spec: Spec, data: dict[str, int], rules: int, reports: Callable[[], int], started: int
    ) -> list[str]:
        mounts = [*self.python.mounts, *spec.mounts]
        system = furnishing.system_mounts()
        system += [Mount(Path("/sys"), "/sys")] if spec.gpus else []  # the driver's library looks its cards up there
        if os.geteuid() == 0:
            command, sources = self._stage(system, mounts, reports())
        else:
            command, sources = [self.program], [str(mount.source) for mount in mounts]

        command += ["--die-with-parent", "--info-fd", str(reports()), "--new-session", "--clearenv"]
        command += ["--unshare-all", "--unshare-user", "--disable-userns"]
        command += ["--uid", "1000", "--gid", "1000", "--hostname", "sandbox", "--seccomp", str(rules)]
        command += ["--proc", "/proc", "--dev", "/dev"]
        for device in furnishing.gpu_devices(spec.gpus):
            command += ["--dev-bind", device, device]
        for folder in SCRATCH:
            command += ["--size", str(spec.limits.scratch), "--tmpfs", folder]
        command += _read_only(system)
        for mount, source in zip(mounts, sources, strict=True):
            command += ["--bind" if mount.quota else "--ro-bind", source, mount.target]
        for place in furnishing.hiding_places(self._hidden, [*system, *mounts]):
            command += ["--tmpfs", place, "--remount-ro", place]
        for link, target in self.python.links.items():
            command += ["--symlink", target, link]
        for path, descriptor in data.items():
            command += ["--perms", "0755", "--file", str(descriptor), path]
        for name, value in furnishing.environment(self.python, spec).items():
            command += ["--setenv", name, value]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", spec.workdir]

        # The kernel's process limit is a little above ours, so that reaching it is always seen as a breach.
        # The last write fails if the harness died before bubblewrap could tie the sandbox's life to it.
        limits = f"ulimit -c 0 -f {furnishing.largest_file(spec)}; ulimit -u {spec.limits.processes + 4} 2>&-"
        script = f'{limits}; echo 1000 >/proc/self/oom_score_adj; echo started >&{started} && exec "$@" {started}>&-'
        terminal = [] if spec.terminal is None else ["setsid", "--ctty", "--wait"]
        return [*command, "--", "/bin/bash", "--norc", "-c", script, "sandbox", *terminal, *spec.command]

    def _stage(self, system: list[Mount], mounts: list[Mount], report: int) -> tuple[list[str], list[str]]:
        """Root is exempt from the process limit, so root starts the sandbox as `nobody`.

        An outer bubblewrap first gathers the mounts where `nobody` can reach them, as it cannot under /root.
        It leaves out the rest of the host: bubblewrap fails if a mount goes away under a folder that it is binding.
        The kernel lets the inner one mount /proc only while an uncovered /proc is in sight, hence the copy.
        """
        command = [self.program, "--die-with-parent", "--info-fd", str(report), "--unshare-pid"]
        command += ["--dir", "/etc", *_read_only(system)]  # a folder made in passing would be root's alone
        command += ["--dev-bind", "/dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        command += ["--bind", "/proc", "/tmp/proc", "--ro-bind", self.program, "/tmp/bwrap", "--chdir", "/"]
        sources = [f"/tmp/{number}" for number in range(len(mounts))]
        for mount, source in zip(mounts, sources, strict=True):
            command += ["--bind", str(mount.source), source]
            if mount.quota:
                hand_over(mount.source, NOBODY)
        command += ["--", "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "/tmp/bwrap"]
        return command, sources


def _read_only(mounts: list[Mount]) -> list[str]:
    return [word for mount in mounts for word in ("--ro-bind", str(mount.source), mount.target)]


def _in_memory(content: bytes, cleanup: ExitStack) -> int:
    descriptor = memory_file()
    cleanup.callback(os.close, descriptor)
    os.pwrite(descriptor, content, 0)
    return descriptor
