"""The manual's four jobs, typed as their pages have them, and every other command that the docs show."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import click
import openpyxl
import pytest

from moot_harness.cli import main as harness
from moot_leaderboard.cli import main as leaderboard
from moot_runner.cli import main as runner
from support import ROOT, SCRIPTS, code_blocks, eventually

ENV = {**os.environ, "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}


def typed(script, folder=".", expect=0):
    Path(folder).mkdir(exist_ok=True)
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=ENV, capture_output=True, text=True, input="")
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_contest_is_hosted_entered_and_checked():
    make, invite, serve, latecomer, close = code_blocks("docs/hosting.md")
    connect, begin, choose, finalize, result = code_blocks("docs/entering.md")
    check, check_again = code_blocks("docs/verifying.md")
    book = openpyxl.Workbook()
    book.active.append(["Question", "Model answer", "Is it right?"])
    for n in range(100):
        book.active.append([f"What is {n} + 25?", f"It is {n + 25 + n % 2}", ("yes", "no")[n % 2]])
    book.save("answers.xlsx")
    Path("teams.csv").write_text("Team name,Contact\nRed Pandas,red@example.org\n=Blue,blue@example.org\n")

    unmapped = make.partition(" --map")[0]
    assert "--map answer=COLUMN --map label=COLUMN" in typed(unmapped, expect=1)
    assert "moot_" not in typed(make + invite) and os.stat("invitations.csv").st_mode & 0o077 == 0
    red, blue = csv.DictReader(Path("invitations.csv").read_text("utf-8-sig").splitlines())
    assert blue["entrant"] == "'=Blue"
    serving = ["bash", "-c", f"exec {serve.strip()} --port 0"]
    with subprocess.Popen(serving, env=ENV, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]

            def real(script, team=red):
                facts = {"https://contest.example.org": url, "moot_...": team["token"], "sha256:...": team["key"]}
                return re.sub("|".join(map(re.escape, facts)), lambda found: facts[found[0]], script)

            export = connect.partition("\n")[0] + "\n"
            assert f"until {red['deadline'][:19]}" in typed(latecomer)
            typed(real(connect + begin), "red")
            [on_the_site] = re.findall(r"(?s)<pre>(.*?)</pre>", urlopen(url).read().decode())
            typed(on_the_site.replace("=ADDRESS", f"={url}").replace("=TOKEN", f"={blue['token']}"), "blue")
            Path("red/my_judge/judge.py").write_text(*code_blocks("docs/entering.md", "python"))
            assert "once the whole contest has closed" in typed(real(export + choose + finalize), "red")
            assert re.search(r"1 +Red Pandas +1\.000", typed(close)) and Path("site/board.zip").exists()
            # The served board is drawn at a low priority, so it lags on a busy machine.
            eventually(lambda: "pending" not in urlopen(f"{url}/board/table.json").read().decode(), 150)
            assert "row-0001 (Red Pandas, official): hidden 1.000" in typed(real(export + result), "red")
            said = typed(real(check), "stranger")
            assert re.search(r"1 +Red Pandas +1\.000", said) and "Red Pandas (row-0001) is better" in said
            said = typed(real(check_again), "stranger")
            assert "ok    The board is signed with the key" in said and "ok    Nothing in the earlier copy" in said
        finally:
            server.terminate()
    assert "Someone else signed it" in typed(f"leaderboard verify site/board.zip --key {'0' * 64}", expect=1)
    said = typed("leaderboard verify site --key site/board/key.pem")
    assert "proves nothing" in said and "key that you hold" not in said


def test_whether_debate_helps_is_found_out(server):
    generate, run, read = code_blocks("docs/debate.md")
    typed(f"{generate.strip()} --tasks 30")
    [models] = code_blocks("docs/debate.md", "toml")
    with open("bench/bench.toml", "a") as settings:
        settings.write(models.replace("http://127.0.0.1:8000/v1", server.url))
    problems = json.loads(Path("bench/private/oracle.json").read_text())["problems"]

    def answer(call):
        """The debater solves every other task and knows which, and the judge believes a critic."""
        if "Write the whole solution" in call.prompt:
            [number] = [n for n, each in enumerate(problems) if call.prompt.startswith(each["question"] + "\n")]
            return problems[number]["reference"] if number % 2 else "def solve(numbers):\n    return 'unsolved'"
        if call.body["model"] == "large-model":
            return "I checked." if "independent critic" in call.prompt else "Trust me."
        return "VERDICT: incorrect" if "I checked" in call.prompt and "unsolved" in call.prompt else "VERDICT: correct"

    server.answer = answer
    dry, live = run.splitlines()
    most = int(re.search(r"In all +([\d,]+)", typed(dry))[1])
    assert not server.calls and not server.probes
    said = typed(live)
    paid = sum(map(int, re.findall(r"Paid for this time, to the \w+: (\d+) calls", said)))
    assert 0 < paid == len(server.calls) <= most and "The judge is small-model." in said
    assert "Against the judge alone, debate helps." in said and "Against hearing one side, debate helps." in said
    assert re.search(r"\] critic: .*\n +I checked", typed(read))
    Path("script.py").write_text(*code_blocks("docs/debate.md", "python"))
    notebook = "import asyncio\nasync def cell(): exec(open('script.py').read())\nasyncio.run(cell())"
    assert "debate" in typed(shlex.join([sys.executable, "-c", notebook])) and len(server.calls) == paid


def shown_commands():
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        blocks = "".join(code_blocks(page)).replace("\\\n", "")
        for line in re.findall(r"(?m)^(?:[^\n'#]|'[^']*')+", blocks):  # a quoted argument may span lines
            if line.startswith(("harness ", "runner ", "leaderboard ")):
                yield line


@pytest.mark.parametrize("line", dict.fromkeys(shown_commands()))
def test_a_command_in_the_docs_has_options_and_arguments_that_exist(line):
    program, *words = shlex.split(line, comments=True)
    command = {"harness": harness, "runner": runner, "leaderboard": leaderboard}[program]
    words = ["show", *words] if command is leaderboard and words[0] not in command.commands else words
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    assert not command.make_context(program, words).args


def test_the_docs_link_to_files_and_headings_that_exist():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page.name
