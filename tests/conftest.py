import os
import signal
from contextlib import suppress
from pathlib import Path

import docker
import pytest
from hypothesis import settings

from standin import standing_in
from support import make_bench, processes_with

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and threads that wait for a core spin
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for pid in processes_with(f'moot_harness.runs.background ["{tmp_path}/'):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def bench(tmp_path):
    return make_bench(tmp_path)


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def data():
    folder = os.environ.get("MOOT_DATA")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("MOOT_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture
def server():
    with standing_in() as standin:
        yield standin


@pytest.fixture
def engine(monkeypatch):
    """A client of the Docker engine that MOOT_DOCKER names, which the harness then finds too."""
    if not os.environ.get("MOOT_DOCKER"):
        pytest.skip("MOOT_DOCKER does not name a Docker engine")
    monkeypatch.setenv("DOCKER_HOST", os.environ["MOOT_DOCKER"])
    return docker.from_env().api


@pytest.fixture
def image(engine):
    return os.environ.get("MOOT_IMAGE") or pytest.skip("MOOT_IMAGE does not name an image that has Python")


@pytest.fixture(params=["bubblewrap", "docker"])
def kind(request):
    if request.param == "docker":
        request.getfixturevalue("engine")
    return request.param
