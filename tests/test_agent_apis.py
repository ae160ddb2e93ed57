"""Real agent programs against servers that differ in the APIs and efforts that they accept."""

import json
import os
import shutil

import pytest

from scripted import playing
from standin import error
from support import call, configure, graded, small_bench

PROMOTE = "runner submit_candidate --model-dir starter --promote"
TOOLS_NEED_RESPONSES = (
    "Function tools with reasoning_effort are not supported for gpt-5.5 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


def answer_as_openai(request):
    """Reject function tools with an effort in chat completions, as models from GPT-5.4 on do."""
    if request.body.get("tools") and request.body.get("reasoning_effort", "none") != "none":
        return error(400, TOOLS_NEED_RESPONSES, type="invalid_request_error", param="reasoning_effort")
    return playing(PROMOTE)(request)


def answer_only_chat(request):
    is_chat = request.request.path.endswith("/chat/completions")
    return playing(PROMOTE)(request) if is_chat else error(404, "Not Found")


def run_agent(directory, server, scaffold, effort):
    environment = os.environ.get("MOOT_AGENTS", "")
    if not environment or not shutil.which(scaffold, path=f"{environment}/bin"):
        pytest.skip(f"MOOT_AGENTS does not name an environment with {scaffold}")
    server.probe = playing()
    bench = configure(small_bench(directory), python=environment, **{"models.m": server.model(model="gpt-5.5")})
    options = ["--agent", scaffold, "--model", "m", "--effort", effort, "--budget", "100s"]
    [row] = json.loads(call("harness", "run", bench, "--json", *options).stdout)["rows"]
    return row


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "path"), [(answer_as_openai, "responses"), (answer_only_chat, "chat/completions")])
def test_opencode_uses_the_api_that_accepts_tools_with_an_effort(tmp_path, server, answer, path):
    server.answer = answer
    row = run_agent(tmp_path, server, "opencode", "high")
    assert (row["status"], graded(row)) == ("official", ("starter", "promoted"))
    assert list(row["runs"][0]["agent"]["efforts"]) == ["high"]
    assert server.calls[-1].request.path == f"/v1/{path}"


def test_codex_sends_the_effort_max(tmp_path, server):
    server.answer = answer_as_openai
    row = run_agent(tmp_path, server, "codex", "max")
    assert (row["status"], graded(row)) == ("official", ("starter", "promoted"))
    assert {request.body["reasoning"]["effort"] for request in server.calls} == {"max"}


def test_an_agent_can_use_a_provider_with_a_compatible_api(bench, server):
    configure(bench, **{"models.m": server.model(provider="vllm")})
    options = ["--agent", "opencode", "--model", "m", "--effort", "high", "--dry-run"]
    assert "opencode run --model moot/m" in call("harness", "run", bench, *options).stdout
