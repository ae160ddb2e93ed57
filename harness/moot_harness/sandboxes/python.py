"""The Python that sandboxes run, and the parts of Moot that go in with it."""

import json
import math
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import click

import moot_runner
import moot_schemas
from moot_harness.sandboxes.interface import Mount
from moot_schemas.errors import Refused

PROBE = """
import json, os, site, sys
user = site.ENABLE_USER_SITE and site.getusersitepackages()
names = [name for folder in sys.path[1:] if os.path.isdir(folder) for name in os.listdir(folder)]
packages = sorted({name.partition("-")[0].lower() for name in names if name.endswith(".dist-info")})
print(json.dumps([sys.version_info[:3], sys.executable, [sys.prefix, sys.base_prefix], user, packages]))
"""
# Not the whole prefix, which can be a project's folder or ~/.local.
_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
LIBRARY = "/moot/lib"
# `runner` has its own click, so that a candidate still imports the one in the operator's environment.
RUNNER_LIBRARY = "/moot/runner-lib"
_OWN = tuple(Mount(Path(m.__path__[0]), f"{LIBRARY}/{m.__name__}") for m in (moot_runner, moot_schemas))
RUNNER_MOUNTS = (Mount(Path(click.__file__).parent, f"{RUNNER_LIBRARY}/click"),)
_EMPTY = Path(moot_runner.__file__).with_name("py.typed")


@dataclass(frozen=True)
class Python:
    executable: str
    version: str
    mounts: tuple[Mount, ...]
    links: dict[str, str]
    env: dict[str, str]
    packages: list[str]
    stale_at: float = math.inf  # an image never changes

    @classmethod
    def find(cls, named: str | None) -> Python:
        path = Path(named or sys.executable)
        path = path / "bin" / "python3" if path.is_dir() else path
        try:
            answer = subprocess.run([path, "-E", "-c", PROBE], capture_output=True, cwd="/", timeout=60).stdout
        except OSError, subprocess.TimeoutExpired:
            answer = b""
        version, executable, prefixes, user_site, packages = _understood(answer, str(path))
        homes = dict.fromkeys([*prefixes, *map(os.path.realpath, prefixes)])
        parts = [Path(home, part) for home in homes if home not in ("/", "/usr") for part in _PARTS]
        mounts = [Mount(part, str(part)) for part in parts if part.exists()]
        visible = [Path("/usr"), Path("/bin"), *parts]
        mounts += [*_OWN, *(Mount(_EMPTY, str(file)) for file in _dead_ends(parts, visible))]
        search = [LIBRARY]
        if user_site and os.path.isdir(user_site):
            mounts.append(Mount(Path(user_site), "/moot/user-site"))
            search.append("/moot/user-site")
        env = {
            "PATH": f"/moot/bin:{os.path.dirname(executable)}:/usr/local/bin:/usr/bin:/bin",
            "PYTHONPATH": ":".join(search),
        }
        links = _stray_links(Path(executable), visible)
        return cls(executable, version, tuple(mounts), links, env, packages, time.monotonic() + 5)

    @classmethod
    def of_image(cls, answer: bytes, name: str, env: Mapping[str, str]) -> Python:
        """From what PROBE printed in an image. `env` is the image's own, and stays."""
        version, executable, _, _, packages = _understood(answer, name)
        search = ":".join(filter(None, [LIBRARY, env.get("PYTHONPATH")]))
        path = f"/moot/bin:{os.path.dirname(executable)}:{env.get('PATH', '/usr/local/bin:/usr/bin:/bin')}"
        return cls(executable, version, _OWN, {}, {**env, "PATH": path, "PYTHONPATH": search}, packages)

    def packages_now(self) -> list[str]:
        """A server outlives what the operator installs and removes."""
        return self.packages if time.monotonic() < self.stale_at else Python.find(self.executable).packages

    def scripts(self) -> dict[str, str]:
        """The commands that every sandbox has first on its path."""
        python = f"exec {shlex.quote(self.executable)}"
        start = f"import sys; sys.path[:0] = ['{LIBRARY}', '{RUNNER_LIBRARY}']; import moot_runner.cli as c"
        runner = f"""{python} -I -S -c "{start}; c.main(prog_name='runner')" """
        commands = {"python": python, "python3": python, "runner": runner}
        return {f"/moot/bin/{name}": f'#!/bin/sh\n{command} "$@"\n' for name, command in commands.items()}


def _understood(answer: bytes, name: str) -> tuple[str, str, list[str], str, list[str]]:
    try:
        version, executable, prefixes, user_site, packages = json.loads(answer)
    except ValueError:
        raise Refused(f"{name} does not run as Python. Check `python` in bench.toml.") from None
    if version < [3, 11]:
        raise Refused(f"{name} is older than Python 3.11. Check `python` in bench.toml.")
    return ".".join(map(str, version)), executable, prefixes, user_site, packages


def _dead_ends(parts: list[Path], visible: list[Path]) -> Iterator[Path]:
    """The .pth files that only point out of the sandbox, as an editable install's, of which Python would warn."""
    for file in (file for part in parts for file in part.glob("python*/site-packages/*.pth")):
        places = [Path(line) for line in os.fsdecode(file.read_bytes()).splitlines() if line]
        if all(place.is_absolute() and not any(map(place.is_relative_to, visible)) for place in places):
            yield file


def _stray_links(executable: Path, mounted: list[Path]) -> dict[str, str]:
    """The links on the way to the interpreter that lie in no mounted folder, such as ~/.local/bin/python3."""
    links, step = {}, executable
    while step.is_symlink():
        if not any(map(step.is_relative_to, mounted)):
            links[str(step)] = os.path.realpath(step)
        step = Path(os.path.normpath(step.parent / step.readlink()))
    return links
