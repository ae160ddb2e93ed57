"""Says whether this machine can run sandboxes, and how to get what it lacks."""

import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from moot_harness.bench.settings import SandboxLimits, Settings
from moot_harness.sandboxes.bubblewrap import INSTALL, Bubblewrap
from moot_harness.sandboxes.choosing import try_python, working_sandboxes
from moot_harness.sandboxes.interface import NoSandbox
from moot_harness.sandboxes.python import Python
from moot_harness.together import blocking
from moot_schemas.errors import HarnessFault, MootError

_LIMITS = SandboxLimits(memory=2**29, processes=16, scratch=2**20, output=2**20)
# Kernel settings under /proc/sys, the value at which each forbids a sandbox, and the value to set.
_SWITCHES = {
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "user.max_user_namespaces": ("0", "15000"),
}


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str


def examine(settings: Settings) -> list[Finding]:
    """Of the kind of sandbox that would be used, or of both if neither works."""
    docker_only = settings.sandbox == "docker" or settings.image
    findings = [] if docker_only else list(_bubblewrap(settings.python))
    if not docker_only and (findings[-1].ok or settings.sandbox):
        return findings
    try:
        found = blocking(working_sandboxes(msgspec.structs.replace(settings, sandbox="docker"), None))
    except MootError as error:
        return [*findings, Finding("docker", False, str(error).removesuffix(" Run `harness doctor`."))]
    where = f"in the image {found.image}" if found.image else f"at {found.python.executable}"
    instead = "" if docker_only else ", in place of bubblewrap"
    return [
        Finding("python", True, f"{found.python.version} {where}"),
        Finding("sandbox", True, found.version + instead),
    ]


def _bubblewrap(python: str | None) -> Iterator[Finding]:
    """Stops at the first thing that is missing, since each check needs those before it."""
    name = "python"
    try:
        found = Python.find(python)
        yield Finding(name, True, f"{found.version} at {found.executable}")
        name = "bubblewrap"
        sandboxes = Bubblewrap(found)
        if _numbers(sandboxes.version) < (0, 8):
            raise HarnessFault(f"{sandboxes.version} is older than 0.8. {INSTALL} conda-forge has it too.")
        yield Finding(name, True, f"{sandboxes.version} at {sandboxes.program}")
        name = "kernel"
        if _numbers(platform.release()) < (5, 14):
            raise HarnessFault(f"Linux {platform.release()} cannot limit a sandbox's processes. Use 5.14 or newer.")
        yield Finding(name, True, f"Linux {platform.release()}")
        name = "sandbox"
        blocking(try_python(sandboxes, _LIMITS))
        yield Finding(name, True, "starts, and runs Python")
    except MootError as error:
        advice = f" {_namespace_advice()}" if isinstance(error, NoSandbox) else ""
        yield Finding(name, False, str(error).removesuffix(" Run `harness doctor`.") + advice)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _namespace_advice() -> str:
    for switch, (off, on) in _SWITCHES.items():
        with suppress(OSError):
            if Path("/proc/sys", *switch.split(".")).read_text().strip() == off:
                return f"This kernel forbids user namespaces. As root, run: sysctl -w {switch}={on}"
    return "It needs the right to make user and mount namespaces, which most containers withhold."
