"""What programs and readers rely on: schemas, exit codes, the terminal, and the docs' references."""

import os
import pty
import re
import subprocess
import tomllib

import jsonschema
import pytest

from support import ROOT, argv, call, candidate, document, entries, graded, rows


def test_real_documents_match_the_published_schemas(bench, tmp_path):
    call("harness", "open", bench)
    report = document("runner", "submit_candidate", "--model-dir", candidate(tmp_path / "a"), "--promote")
    found = {
        "manifest": [tomllib.loads((tmp_path / "a" / "candidate.toml").read_text())],
        "report": [report],
        "transcript": [document("runner", "transcript")],
        "status": [document("runner", "status")],
        "row": rows(bench) + document("harness", "close", bench)["rows"],
        "entry": entries(bench.board),
    }
    for name, documents in found.items():
        schema = document("harness", "schema", name)
        for each in documents:
            jsonschema.validate(each, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({}, schema)


@pytest.mark.parametrize("program", ["harness", "runner", "leaderboard"])
def test_every_command_takes_json_and_wrong_usage_exits_2(program):
    commands = re.findall(r"(?m)^  (\w+) ", call(program, "--help").stdout.partition("Commands:")[2])
    assert len(commands) >= 2
    for command in commands:
        text = call(program, command, "--help").stdout
        below = re.findall(r"(?m)^  (\w+) ", text.partition("Commands:")[2])
        assert all("--json" in each for each in [call(program, command, x, "--help").stdout for x in below] or [text])
    call(program, commands[0], "--no-such-option", expect=2)


def test_a_script_piped_to_run_is_the_entrants_shell(bench, work):
    candidate(work / "a")
    script = "ls /public\nrunner submit_candidate --model-dir a --promote\n"
    done = document("harness", "run", bench, "--entrant", "me", "--workspace", work, input=script)
    assert graded(done["rows"][0]) == ("a", "promoted")


def test_on_a_terminal_the_entrant_gets_a_shell_with_job_control(bench, work):
    candidate(work / "a")
    ours, theirs = pty.openpty()
    screen = b""

    def expect(text):
        nonlocal screen
        while text not in screen:
            screen += os.read(ours, 4096)
        screen = screen.partition(text)[2]

    command = argv("harness", "run", bench, "--entrant", "me", "--workspace", work, "--budget", "1m")
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as harness:
        os.close(theirs)
        expect(b"/workspace $")
        os.write(ours, b"sh -c 'echo $((6 * 7)); exec sleep 50'\n"), expect(b"42")
        os.write(ours, b"\x03"), expect(b"/workspace $")
        os.write(ours, b"runner submit_candidate --model-dir a; runner finalize_candidate cand-0001\n")
        expect(b"Finalized cand-0001"), expect(b"hidden 1.000")
    os.close(ours)
    assert harness.returncode == 0


def test_transparency_names_real_tests_for_all_twelve_rules():
    page = (ROOT / "TRANSPARENCY.md").read_text()
    defined = {name for path in ROOT.glob("tests/*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert set(re.findall(r"`(test_\w+)`", page)) <= defined
    rules = re.split(r"(?m)^### \d+\. ", page.partition("## The rules of a run")[2].partition("\n## ")[0])[1:]
    assert len(rules) == 12 and all("`test_" in rule for rule in rules)
