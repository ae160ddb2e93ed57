"""The harness uses the engine that the docker command would use."""

import os
from pathlib import Path

import pytest
from docker.context import ContextAPI

from in_process import invoke_command


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """An empty configuration. Without a context, the client's default socket is one that does not exist."""
    Path("config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setattr("docker.utils.utils.DEFAULT_UNIX_SOCKET", f"http+unix://{tmp_path}/missing.sock")


def use_context(host):
    ContextAPI.create_context("mine", host=host)
    ContextAPI.set_current_context("mine")


def run_doctor(expected_status):
    return invoke_command("harness doctor", "--sandbox", "docker", expected_status=expected_status).stdout


def test_the_current_context_selects_the_engine(engine, monkeypatch):
    use_context(os.environ["MOOT_DOCKER"])
    monkeypatch.delenv("DOCKER_HOST")
    assert f"docker {engine.version()['Version']}" in run_doctor(0)


def test_docker_host_takes_precedence_over_the_context(engine, tmp_path):
    use_context(f"unix://{tmp_path}/missing.sock")
    assert f"docker {engine.version()['Version']}" in run_doctor(0)


def test_a_context_with_a_tcp_address_is_refused(server):
    use_context(server.url.replace("http", "tcp").removesuffix("/v1"))
    assert "The Docker context 'mine' is not a unix:// socket" in run_doctor(1)


def test_a_missing_context_is_named(monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    assert "The Docker context 'absent' does not exist" in run_doctor(1)
