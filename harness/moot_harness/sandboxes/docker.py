"""Starts sandboxes on a Docker engine of this machine: no network, no capabilities, and the same limits."""

import asyncio
import io
import json
import os
import shutil
import tarfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException, NotFound
from docker.types import DeviceRequest, Ulimit
from docker.types import Mount as Bind

from moot_harness.records.temporary import create_locked_directory, is_abandoned, remove_abandoned_directories
from moot_harness.sandboxes import furnishing, seccomp
from moot_harness.sandboxes.container import Container
from moot_harness.sandboxes.interface import Mount, NoSandbox, Spec
from moot_harness.sandboxes.python import LIBRARY, PROBE, Python
from moot_harness.sandboxes.running import Sandbox
from moot_harness.sandboxes.usage import SCRATCH, hand_over
from moot_runner.warden import LIFELINE, ORDER
from moot_schemas.errors import Refused
from moot_schemas.places import SOCKET
from moot_schemas.text import one_line

LABEL = "moot.folder"
EMPTY = "moot-empty:1"
_PREFIX = "moot-sandbox-"
_WARDEN_MEMORY = 2**26


class Docker:
    """Without an `image`, an empty one is used, with the host's programs and Python mounted as under bubblewrap."""

    def __init__(self, python: str | None = None, hidden: Path | None = None, image: str | None = None) -> None:
        self._hidden = hidden
        self._user = (os.geteuid(), os.getegid()) if os.geteuid() else (furnishing.NOBODY, furnishing.NOBODY)
        with _engine("No Docker engine answers"):
            self._api: Any = docker.APIClient(_find_engine_url())
            self._api.headers["Connection"] = "close"  # else it keeps a socket open for each container
            self.version = f"docker {self._api.version()['Version']}"
            self._sweep()
            found = self._find(image or EMPTY)
            self._id, self._config = found["Id"], found.get("Config") or {}
            self.image: str | None = self._id if image else None
            self.python = self._python_of_image(python) if image else Python.find(python)

    @asynccontextmanager
    async def start(self, spec: Spec) -> AsyncIterator[Sandbox]:
        """The container is gone when the block ends, or soon after the harness dies."""
        with create_locked_directory(_PREFIX) as folder:
            sandbox = Container(spec, folder, lambda: self._remove(folder.name))
            launching = asyncio.ensure_future(asyncio.to_thread(self._launch, spec, folder))
            try:
                await asyncio.shield(launching)
                await sandbox.started(self._user[0], lambda: self._is_running(folder.name))
                shutil.rmtree(folder)  # what is mounted stays, and a crash now leaves nothing
                yield sandbox
            finally:
                await asyncio.wait([launching])
                await sandbox.close()

    def _furnish(self, spec: Spec, folder: Path) -> tuple[list[Mount], list[str]]:
        """The mounts, with the container's own small files written into `folder`, and the places to cover up."""
        order = {
            "command": ["/bin/sh", "-c", 'echo 1000 >/proc/self/oom_score_adj; exec "$@"', "sandbox", *spec.command],
            "workdir": spec.workdir,
            "env": furnishing.environment(self.python, spec),
            "seccomp": seccomp.program().hex(),
        }
        mounts = [*([] if self.image else furnishing.system_mounts()), *self.python.mounts, *spec.mounts]
        covered = [*furnishing.hiding_places(self._hidden, mounts), *(self._config.get("Volumes") or {})]
        files = {**furnishing.files(self.python, *self._user), ORDER: json.dumps(order)}
        for number, (path, text) in enumerate(files.items()):
            (folder / str(number)).write_text(text)
            (folder / str(number)).chmod(0o755)
            mounts.append(Mount(folder / str(number), path))
        mounts += [Mount(Path(target), link) for link, target in self.python.links.items()]
        mounts.append(Mount(folder / SOCKET, LIFELINE))
        for mount in (mount for mount in mounts if mount.quota and os.geteuid() == 0):
            hand_over(mount.source, furnishing.NOBODY)
        return mounts, covered

    def _launch(self, spec: Spec, folder: Path) -> None:
        (mounts, covered), limits = self._furnish(spec, folder), spec.limits
        # The engine's own limits lie above ours, which are watched from outside and so can be named when passed.
        memory, largest = limits.memory + 2 * limits.scratch + _WARDEN_MEMORY, 1024 * furnishing.largest_file(spec)
        cards = DeviceRequest(device_ids=[*map(str, spec.gpus)], capabilities=[["gpu"]])
        with _engine("The sandbox did not start", " Run `harness doctor`."):
            self._create(
                folder,
                [self.python.executable, "-I", "-S", f"{LIBRARY}/moot_runner/warden.py"],
                mounts=[Bind(m.target, str(m.source.resolve()), "bind", read_only=not m.quota) for m in mounts],
                tmpfs={**dict.fromkeys(covered, "ro"), SCRATCH[0]: f"size={limits.scratch},exec,mode=1777"},
                shm_size=limits.scratch,
                mem_limit=2 * memory,
                memswap_limit=2 * memory,
                pids_limit=limits.processes + 4,
                ulimits=[Ulimit(name="core", soft=0, hard=0), Ulimit(name="fsize", soft=largest, hard=largest)],
                # An image lacks the driver's libraries, which the engine's NVIDIA hook brings with the devices.
                devices=[] if self.image else furnishing.gpu_devices(spec.gpus),
                device_requests=[cards] if self.image and spec.gpus else [],
            )
            self._api.start(folder.name)

    def _create(self, folder: Path, command: list[str], **more: Any) -> None:
        sealed = self._api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            auto_remove=True,
            init=False,
            log_config={"type": "none"},
            **more,
        )
        self._api.create_container(
            self._id,
            name=folder.name,
            entrypoint=command,
            user="{}:{}".format(*self._user),
            working_dir="/",
            hostname="sandbox",
            labels={LABEL: str(folder)},
            healthcheck={"test": ["NONE"]},
            use_config_proxy=False,
            host_config=sealed,
        )

    def _is_running(self, name: str) -> bool:
        with _engine("The sandbox did not start"), suppress(NotFound):
            return bool(self._api.inspect_container(name)["State"]["Running"])
        return False

    def _remove(self, name: str) -> None:
        with _engine("A container could not be removed"), suppress(NotFound):
            try:
                self._api.remove_container(name, force=True, v=True)
            except APIError as error:
                if error.status_code != 409:  # the engine is removing it already
                    raise
                self._api.wait(name, timeout=60, condition="removed")

    def _find(self, image: str) -> Any:
        with suppress(NotFound):
            return self._api.inspect_image(image)
        if image != EMPTY:
            raise Refused(f"The Docker engine has no image {one_line(image, 100)}. Build or pull it first.")
        tarfile.open(fileobj=(nothing := io.BytesIO()), mode="w").close()
        self._api.import_image_from_data(nothing.getvalue(), *EMPTY.split(":"))
        return self._api.inspect_image(EMPTY)

    def _python_of_image(self, named: str | None) -> Python:
        with create_locked_directory(_PREFIX) as folder:
            try:
                self._create(folder, [named or "python3", "-E", "-c", PROBE])
                output = self._api.attach(folder.name, stream=True, stderr=False)
                self._api.start(folder.name)
                answer = b"".join(output)
            except APIError:
                answer = b""
            finally:
                self._remove(folder.name)
        env = dict(setting.partition("=")[::2] for setting in self._config.get("Env") or [])
        return Python.of_image(answer, f"{named or 'python3'} in the image", env)

    def _sweep(self) -> None:
        """What a harness left that died between making a container and starting it."""
        for container in self._api.containers(all=True, filters={"label": LABEL, "status": "created"}):
            if is_abandoned(Path(container["Labels"][LABEL])):
                self._remove(container["Id"])
        remove_abandoned_directories(_PREFIX)


def _find_engine_url() -> str:
    """Return the engine's URL as the docker command selects it: DOCKER_HOST, or else that of the current context."""
    source = "DOCKER_HOST"
    url = os.environ.get(source)
    if not url:
        context_name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        source = f"The Docker context {one_line(context_name, 60)!r}"
        url = ContextAPI.kwargs_from_context(context_name).get("base_url")
    if not url:
        raise NoSandbox(f"{source} does not exist. `docker context ls` lists the contexts.")
    if not url.startswith(("unix:", "http+unix:")):
        raise NoSandbox(f"{source} is not a unix:// socket, and a sandbox's directories are on this machine.")
    return str(url)


@contextmanager
def _engine(failure: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        raise NoSandbox(
            f"{failure} ({one_line(str(getattr(error, 'explanation', None) or error), 300)}).{advice}"
        ) from None
