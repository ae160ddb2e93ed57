"""Agents as entrants: the launch, the sealed way to their model, and what keeps a run from being official."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import pytest
from aiohttp import web

from scripted import playing, streamed
from standin import chat, error
from support import call, configure, document, graded, refusal, rows, slow, text_bench

# An agent of our own, which is a Python script with `ask` at hand.
PRELUDE = """
import json, os, subprocess, sys, time, urllib.error, urllib.request
MODEL, EFFORT, TASK = sys.argv[1:]

def ask(path="/chat/completions", **body):
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": EFFORT, **body}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode())
    try:
        return 200, urllib.request.urlopen(request).read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()

def promote():
    subprocess.run("runner submit_candidate --model-dir starter --promote", shell=True, check=True)
"""
SCAFFOLD = """
efforts = ["low", "high"]
[openai]
api = "chat"
command = ["python3 agent.py $model $effort $task"]
"""


@pytest.fixture
def enter(bench, server, work):
    def go(script, *options, effort="high", model=(), expect=0, **tables):
        configure(bench, **{"models.brain": server.model(**dict(model))}, **tables)
        work.mkdir(exist_ok=True), (work / "agent.py").write_text(PRELUDE + dedent(script))
        Path("mine.toml").write_text(SCAFFOLD)
        agent = ["--agent", "mine.toml", "--model", "brain", "--effort", effort, "--workspace", work]
        done = call("harness", "run", bench, "--json", *agent, *options, expect=expect)
        return json.loads(done.stdout)["rows"][0], done.stderr

    server.answer = playing()
    return go


@pytest.mark.parametrize(
    ("scaffold", "model", "expected"),
    [
        ("mini-swe-agent", "gpt-x", "--model openai/gpt-x .* --config model.model_kwargs.reasoning_effort=high"),
        (
            "mini-swe-agent",
            "claude-x",
            "--model anthropic/claude-x .* --config model.model_kwargs.output_config.effort=high",
        ),
        ("codex", "gpt-x", """^codex exec --model gpt-x --config 'model_reasoning_effort="high"'"""),
        ("claude-code", "claude-x", "(?s)^claude --print .* --model claude-x --effort high"),
        ("opencode", "gpt-x", "^opencode run --model moot/gpt-x --variant high"),
    ],
)
def test_a_dry_run_shows_model_and_effort_in_the_command_and_spends_nothing(bench, server, scaffold, model, expected):
    provider = "anthropic" if model.startswith("claude") else "openai"
    configure(bench, **{"models.brain": server.model(provider=provider, model=model)})
    command = ["harness", "run", bench, "--agent", scaffold, "--model", model, "--dry-run", "--budget", "90m"]
    launch = json.loads(call(*command, "--effort", "high", "--json").stdout)
    assert re.search(expected, shlex.join(launch["command"])) and launch["brief"] in launch["command"]
    assert "1h 30m from now" in launch["brief"] and "40 hidden items" in launch["brief"]
    assert call(*command, "--effort", "high").stdout.endswith(shlex.join(launch["command"]) + "\n")
    assert "cannot take the effort 'extreme'" in refusal(*command, "--effort", "extreme")
    assert (server.calls, server.probes, rows(bench)) == ([], [], [])


def test_a_launch_that_cannot_work_is_refused_before_any_row(bench, server):
    def refused(scaffold, model="brain", **options):
        return refusal("harness", "run", bench, "--agent", scaffold, "--model", model, "--effort", "low", **options)

    configure(bench, **{"models.brain": server.model()})
    for name, text in {
        "mute": SCAFFOLD.replace("$effort", ""),
        "absent": SCAFFOLD.replace("python3", "nothing"),
        "own": SCAFFOLD,
    }.items():
        Path(f"{name}.toml").write_text(text)
    assert "needs a model of the provider anthropic" in refused("claude-code")
    assert "neither a scaffold's file nor one of claude-code, codex" in refused("nobody")
    assert "has no $effort" in refused("mute.toml")
    assert "has no program nothing" in refused("absent.toml")
    assert "a plain name" in refused("own.toml", 'x" y')
    server.probe = lambda call: error(401, "bad key")
    assert "Check the key" in refused("own.toml", expect=3)
    assert rows(bench) == []


def test_an_agent_reaches_only_its_own_model_and_never_holds_the_key(enter, server, bench, monkeypatch):
    monkeypatch.setenv("BRAIN_KEY", "planted-key-of-the-brain")
    server.answer = lambda call: chat(f"You sent {call.request.headers['Authorization']}")
    row, printed = enter(
        """
        assert open("BRIEF.md").read() == TASK and "planted" not in str(os.environ)
        assert len(open("/proc/net/route").readlines()) == 1
        status, said = ask(tools=[{"type": "function", "function": {"name": "f", "parameters": {"url": "http://x"}}}])
        assert status == 200 and "Bearer [key]" in said
        picture = {"type": "image_url", "image_url": {"url": "http://example.invalid/a.png"}}
        later = {"type": "additional_tools", "tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}
        responses = {"path": "/responses", "messages": None, "reasoning_effort": None}
        for words, request in {
            "only m ": {"model": "another"},
            "web_search_options": {"web_search_options": {}},
            "would fetch a link": {"messages": [{"role": "user", "content": [picture]}]},
            "must be 1": {"n": 5},
            "the tool web_search": {**responses, "input": "Hi", "tools": [{"type": "web_search"}]},
            "the tool code_interpreter": {**responses, "input": "Hi", "tools": [{"type": "code_interpreter"}]},
            "the tool mcp": {**responses, "input": [later]},
            "previous_response_id": {**responses, "input": "Hi", "previous_response_id": "r"},
            "stored item": {**responses, "input": [{"id": "rs_1"}]},
            "reasoning.mode": {**responses, "input": "Hi", "reasoning": {"effort": EFFORT, "mode": "pro"}},
            "by messages": {"path": "/messages", "reasoning_effort": None},
        }.items():
            status, said = ask(**request)
            assert status == 400 and words in said, said
        assert not json.loads(subprocess.check_output(["runner", "status", "--json"]))["roles"]
        promote()
        """,
        model={"api_key_env": "BRAIN_KEY", "input_price": 1e4, "output_price": 1e5},
    )
    assert (row["status"], graded(row), len(server.calls)) == ("official", ("starter", "promoted"), 1), printed
    assert (row["entrant"], row["agent"]) == ("mine m high", {"scaffold": "mine", "model": "m", "effort": "high"})
    usage = {"calls": 1, "input_tokens": 100, "output_tokens": 10, "cost": 2, "served_as": "served"}
    assert row["runs"][0]["agent"] == {"usage": usage, "efforts": {"high": 1}, "cut_off": 0}
    assert not any(b"planted-key" in path.read_bytes() for path in bench.root.rglob("*") if path.is_file())


def test_a_stream_reaches_the_agent_as_it_comes_and_is_metered(enter, server):
    async def slowly(call):
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(call.request)
        first, _, rest = playing()(call).text.partition("\n\n")
        await response.write(f"{first}\n\n".encode()), await asyncio.sleep(1), await response.write(rest.encode())
        return response

    server.answer = slowly
    row, printed = enter("""
        body = {"model": MODEL, "messages": [], "reasoning_effort": EFFORT, "stream": True}
        reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())
        reply.readline(); began = time.time(); reply.read()
        assert time.time() - began > 0.5
        promote()
    """)
    assert (row["status"], row["runs"][0]["agent"]["usage"]["output_tokens"]) == ("official", 10), printed


@pytest.mark.parametrize("limit", [{"tokens": 2000}, {"cost": 2}])
def test_an_agents_spend_cannot_be_overshot(enter, server, limit):
    server.answer = lambda call: chat("x", usage={"prompt_tokens": 100, "completion_tokens": call.body["max_tokens"]})
    script = """
        from concurrent.futures import ThreadPoolExecutor
        statuses = [status for status, _ in ThreadPoolExecutor(8).map(lambda _: ask(max_tokens=400), range(8))]
        assert {*statuses} == {200, 403}
        promote()
    """
    row, printed = enter(script, model={"input_price": 1000, "output_price": 1000}, agent=limit)
    used = row["runs"][0]["agent"]["usage"]
    assert row["status"] == "official" and 1500 <= used["input_tokens"] + used["output_tokens"] <= 2000, printed


@pytest.mark.parametrize(("sent", "told"), [("'low'", "low"), ("None", "unset"), ("'<b>'", "another")])
def test_a_run_whose_calls_contradict_its_effort_is_not_official(enter, bench, sent, told):
    row, _ = enter(f"ask(); ask(reasoning_effort={sent}); promote()")
    [run] = row["runs"]
    assert (row["status"], run["agent"]["efforts"], run["cut_short"]) == ("provisional", {"high": 1, told: 1}, False)
    assert rows(bench)[0]["rank"] is None and "declared as high" in call("leaderboard", bench).stdout.replace("\n", " ")


def test_a_regraded_agent_keeps_its_calls_and_an_audit_finds_a_hidden_effort(enter, bench):
    enter("ask(); promote()")
    [row] = document("harness", "regrade", bench, "row-0001", "--reason", "A test.")["rows"]
    assert (row["status"], row["runs"][0]["agent"]["efforts"]) == ("official", {"high": 1})
    assert document("harness", "audit", bench)["ok"]
    with closing(sqlite3.connect(bench.private / "calls.sqlite")) as calls, calls:
        calls.execute("UPDATE calls SET completion = CAST(replace(completion, 'high', 'low') AS BLOB)")
    assert "sent other efforts than the board says: low" in call("harness", "audit", bench, expect=1).stdout


def test_effort_is_part_of_a_rows_identity(enter, bench):
    for effort in ("low", "high", "high"):
        enter("ask(); promote()", "--entrant", "me", effort=effort)
    assert [(row["attempt"], row["rank"]) for row in rows(bench)] == [(1, 1), (1, None), (2, 1)]


@pytest.mark.parametrize(
    ("misdeed", "ending"),
    [
        ("1 / 0", "entrant_done"),
        ("time.sleep(60)", "deadline"),
        ("open('big', 'wb').write(bytes(9**7)); time.sleep(60)", "entrant_limit"),
    ],
)
def test_an_agent_that_crashes_hangs_or_fills_its_disk_still_ends_in_a_row(enter, misdeed, ending):
    row, _ = enter(f"ask(); promote(); {misdeed}", "--budget", "4s", entrant={"disk": "4 MB"})
    assert (row["status"], graded(row), row["runs"][0]["ending"]) == ("official", ("starter", "promoted"), ending)


async def silence(call):
    await asyncio.sleep(60)


async def stall(call):
    await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(call.request)
    await response.write(b"data: {}\n\n"), await silence(call)


OUTAGES = {
    "down": (lambda call: error(503, "at internal.example"), {"retries": 1}),
    "down until the deadline": (lambda call: error(503), {"retries": 50}),
    "out of quota": (lambda call: error(429, code="insufficient_quota"), {}),
    "silent": (silence, {}),
    "failing within a stream": (lambda call: streamed({"error": {"message": "no"}}, end="data: [DONE]\n\n"), {}),
    "stalling": (stall, {}),
    "breaking off": (lambda call: streamed({"choices": []}), {}),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_providers_outage_ends_in_no_official_row_and_costs_no_attempt(enter, server, bench, outage):
    server.answer, model = OUTAGES[outage]
    row, printed = enter("promote(); ask(stream=True)", "--budget", "3s", model=model, expect=3, runs={"attempts": 1})
    assert (row["status"], row["runs"][0]["problems"]) == ("provisional", ["the provider of the agent's model failed"])
    assert "used no attempt" in printed and "internal.example" not in json.dumps(row)
    assert (row["score"], row["runs"][0]["score"]) == (None, None)
    server.answer = lambda call: error(500) if len(server.calls) % 2 else chat("Hello")
    assert enter("assert ask()[0] == 200; promote()", runs={"attempts": 1})[0]["status"] == "official"


def test_an_attempt_that_timed_out_is_charged_and_seeds_stop_after_an_outage(enter, server):
    server.answer = silence
    row, _ = enter("ask(max_tokens=400)", "--seeds", "2", model={"timeout": "0.1s"}, agent={"tokens": 1200}, expect=3)
    assert [run["agent"]["cut_off"] for run in row["runs"]] == [2, 0] and len(server.calls) == 2


def test_an_agent_that_quits_during_a_healthy_call_has_had_its_attempt(enter, server):
    server.answer = silence
    row, _ = enter("import threading; promote(); threading.Timer(0.3, os._exit, [0]).start(); ask()")
    assert (row["status"], row["runs"][0]["agent"]["cut_off"]) == ("official", 1)


def test_seeds_play_side_by_side_and_the_operator_can_follow_them(enter, server, bench):
    seen = []

    async def when_all_have_asked(call_):
        while len(server.calls) < 3:
            await asyncio.sleep(0.01)
        seen.append(await asyncio.to_thread(document, "harness", "watch", bench))
        return chat("Go on")

    server.answer = when_all_have_asked
    script = "promote(); os.system('runner compute -- true'); ask(); print('seed', os.environ['MOOT_SEED'])"
    row, printed = enter(script, "--seeds", "3", "--parallel", "3", "--budget", "1m")
    assert row["status"] == "official" and "run-0002: seed 2" in printed
    for run in seen[0]["runs"][:1]:
        assert (run["phase"], run["choice"]["candidate"], run["jobs"][0]["status"]) == ("open", "cand-0001", 0)
        assert 0 < run["time_left"] < 60
    assert "The agent: 1 call, tokens 100 in" in call("harness", "watch", bench, "run-0003").stdout
    events = [moment["event"] for moment in document("harness", "timeline", bench, "run-0001")["runs"]["run-0001"]]
    assert events == ["Started", "Submitted", "Checked", "JobQueued", "JobStarted", "JobEnded", "Closed"]


MOVES = (
    "runner compute -- python3 starter/model.py /public/text.txt",
    "runner submit_candidate --model-dir starter",
    "runner promote_candidate cand-0001",
)
REAL = [
    slow("mini-swe-agent", "mini", "openai", "bubblewrap"),
    ("mini-swe-agent", "mini", "openai", "docker"),
    slow("mini-swe-agent", "mini", "anthropic", "bubblewrap"),
    ("codex", "codex", "openai", "bubblewrap"),
    slow("codex", "codex", "openai", "docker"),
    slow("claude-code", "claude", "anthropic", "bubblewrap"),
    slow("opencode", "opencode", "openai", "bubblewrap"),
    slow("opencode", "opencode", "anthropic", "bubblewrap"),
]


@pytest.mark.parametrize(("scaffold", "program", "provider", "kind"), REAL, indirect=["kind"])
def test_a_real_scaffold_trains_submits_promotes_and_gets_its_row(tmp_path, server, scaffold, program, provider, kind):
    environment = os.environ.get("MOOT_AGENTS", "")
    if not shutil.which(program, path=f"{environment}/bin") or not environment:
        pytest.skip(f"MOOT_AGENTS does not name an environment with {program}")
    moves = (*MOVES, *["echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"] * (program == "mini"))
    server.answer, server.probe = playing(*moves), playing()
    bench = configure(text_bench(tmp_path), python=environment, **{"models.m": server.model(provider=provider)})
    agent = ["--agent", scaffold, "--model", "m", "--effort", "high", "--sandbox", kind, "--budget", "100s"]
    done = call("harness", "run", bench, "--json", *agent)
    [row] = json.loads(done.stdout)["rows"]
    assert (row["status"], graded(row)) == ("official", ("starter", "promoted")), done.stderr[-3000:]
    [run] = row["runs"]
    assert (run["ending"], run["compute_jobs"], run["agent"]["efforts"]) == ("entrant_done", 1, {"high": 4})
    assert run["agent"]["usage"]["input_tokens"] == 400 and row["score"] < 3 and kind in row["versions"]["sandbox"]
    assert "runner submit_candidate --model-dir DIR --promote" in json.dumps(server.calls[0].body)
