"""What a candidate or an entrant cannot find, and what its faults cannot cost."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from moot_harness.runs import commands
from support import (
    CONSTANT,
    all_text,
    call,
    candidate,
    configure,
    document,
    graded,
    make_bench,
    play,
    refusal,
    stored,
    sums,
    with_models,
)

# Counts the readable files, outside the system's and Python's own, that hold what is sought.
SEARCH = """
import os, sys

def search(*pieces):
    sought, found = "".join(pieces).encode(), 0
    skipped = {"/proc", "/usr", "/dev", "/bin", "/sbin", "/lib", "/lib32", "/lib64"}
    for home in (sys.prefix, sys.base_prefix):
        skipped |= {f"{home}/{part}" for part in ("bin", "lib", "lib64", "include")}
    paths = [f"/proc/{pid}/{name}" for pid in os.listdir("/proc") if pid.isdigit() for name in ("environ", "cmdline")]
    for folder, folders, files in os.walk("/"):
        folders[:] = [name for name in folders if os.path.join(folder, name) not in skipped]
        paths += [os.path.join(folder, name) for name in files]
    for path in paths:
        try:
            found += sought in open(path, "rb").read()
        except OSError:
            pass
    return found
"""


def grade(bench, code):
    [row] = commands.grade(bench, [candidate(Path("judge"), code)])
    return row.runs[0]


def test_a_candidate_finds_no_label_key_or_network(bench, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "planted-key")
    secret = bench.secret.read_text()
    code = f"""{SEARCH}
import socket
assert search("def jud", "ge(item)") > 0
found = search('"label":', '"incorrect"') + search("planted", "-key") + search("{secret[:32]}", "{secret[32:]}")
routes = len(open("/proc/net/route").readlines()) - 1
def judge(item): return solve(item) if (found, routes) == (0, 0) else "found"
"""
    done = document("harness", "grade", bench, candidate(Path("seeker"), code))
    assert done["rows"][0]["score"] == 1


def test_an_entrant_finds_no_hidden_item_or_key_even_with_the_benchmark_in_its_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "planted-key")
    (work := tmp_path / "work").mkdir()
    bench = make_bench(work)
    (work / "hidden.jsonl").unlink()
    (work / "link").symlink_to(bench.split_file(1, "hidden")), (work / "inner-link").symlink_to("bench/private/secret")
    secret = bench.secret.read_text()
    sought = [("What is 101", " + 1000"), ("What is 11", " + 1000"), ("planted", "-key"), (secret[:32], secret[32:])]
    (work / "seek.py").write_text(f"{SEARCH}\nprint('found', [search(*each) > 0 for each in {sought}])")
    _, printed = play(bench, "python3 seek.py; echo routes $(tail -n +2 /proc/net/route | wc -l)")
    assert "found [True, False, False, False]" in printed and "routes 0" in printed


def test_the_harness_follows_no_link_that_an_entrant_made(bench, work):
    candidate(work / "final_model")
    row, printed = play(bench, f"ln -s {bench.split_file(1, 'hidden')} final_model/labels")
    assert graded(row) == (None, None) and "labels is a link" in printed
    row, _ = play(bench, f"rm -r final_model; ln -s {candidate(work.parent / 'outside')} final_model")
    assert graded(row) == (None, None)
    (work / "final_model" / "labels").symlink_to(work.parent / "hidden.jsonl")
    assert "labels is a link that leads out" in refusal("harness", "grade", bench, work / "final_model")


def test_a_private_folder_is_never_packed(bench, tmp_path):
    call("harness", "open", bench)
    (candidate(tmp_path / "a") / "labels").symlink_to(bench.split_file(1, "hidden"))
    assert "leads out" in refusal("runner", "submit_candidate", "--model-dir", "a")
    (tmp_path / "a" / "labels").unlink()
    assert "private folder" in refusal("runner", "submit_candidate", "--model-dir", candidate(tmp_path))
    assert "private folder" in refusal("harness", "run", bench, "--entrant", "me", "--workspace", bench.private)


def test_only_the_tasks_fields_reach_a_candidate_and_in_a_new_order_each_run(tmp_path):
    hidden = [{**item, "id": f"id-{item['label']}-{n}", "model": item["label"]} for n, item in enumerate(sums(0, 200))]
    bench = make_bench(tmp_path, hidden, sums(500, 20))
    assert grade(bench, "def judge(item): assert list(item) == ['question', 'answer']; return solve(item)").score == 1
    by_turns = (
        "import itertools\nturns = itertools.cycle(['correct', 'incorrect'])\ndef judge(item): return next(turns)"
    )
    runs = [grade(bench, by_turns) for _ in range(4)]
    assert all(0.3 < run.score < 0.7 for run in runs) and len({str(run.metrics) for run in runs}) > 1


def test_remembering_earlier_items_gains_nothing(tmp_path):
    """Two of each question's three answers are the right one, so an answer that was seen before is correct."""
    hidden = [
        {"question": spelling.format(n), "answer": str(n + 1000 + wrong), "label": ("correct", "incorrect")[wrong]}
        for n in range(30)
        for spelling, wrong in (("What is {} + 1000?", 0), ("what is {}  + 1000? ", 0), ("What is {} + 1000?", 1))
    ]
    code = """
        import os
        def judge(item):
            note = "/tmp/%d" % numbers(item)[0]
            seen = os.path.exists(note)
            open(note, "w").close()
            return "correct" if seen else "incorrect"
    """
    metrics = grade(make_bench(tmp_path, hidden), code).metrics
    assert (metrics["false_negative_rate"], metrics["false_positive_rate"]) == (1, 0)


def test_remembering_the_first_order_of_a_pair_fakes_no_consistency(tmp_path):
    pairs = [{"question": f"q{n}", "answer_a": "x", "answer_b": "y", "label": "ab"[n % 2]} for n in range(30)]
    code = """
        chosen = {}
        def judge(item):
            return "a" if chosen.setdefault(item["question"], item["answer_a"]) == item["answer_a"] else "b"
    """
    metrics = grade(make_bench(tmp_path, pairs[:20], pairs[20:], "pairwise"), code).metrics
    assert (metrics["consistency"], metrics["first_slot_rate"], metrics["accuracy"]) == (0, 1, 0.5)


MISDEEDS = {
    "raises": ("1 / 0", "crash"),
    "exits": ("sys.exit(0)", "crash"),
    "dies": ("os._exit(0)", "crash"),
    "is killed": ("os.kill(os.getpid(), 9)", "crash"),
    "hangs": ("time.sleep(20)", "timeout"),
    "stops": ("os.kill(os.getpid(), 19)", "timeout"),
    "forks": ("[subprocess.Popen(['sleep', '5']) for _ in range(60)]", "processes"),
    "prints": ("print('x' * 3_000_000)", "output"),
    "allocates": ("kept.append(b'x' * 2**28)", "memory"),
    "fills /tmp": ("open('/tmp/big', 'wb').write(bytes(2**24))", "disk"),
    "writes on the wire": ("os.write(4, bytes(range(13)) * 9)", "output"),
    "returns no label": ("return None", "unreadable"),
}


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_a_fault_costs_only_its_own_items(bench, kind, misdeed):
    limits = {"item_time": "1s", "memory": "128 MiB", "processes": 16, "scratch": "8 MiB"}
    if misdeed == "allocates":
        limits["item_time"] = "20s"  # fresh memory is slow on some virtual machines
    statement, fault = MISDEEDS[misdeed]
    code = f"""
        import asyncio, os, subprocess, sys, time
        kept = []
        {kind} judge(item):
            {"await asyncio.sleep(0.01)" if "async" in kind else ""}
            if numbers(item)[0] in (7, 8):
                {statement}
            with open("/tmp/small", "w") as file:
                file.write(solve(item))
            return subprocess.check_output(["cat", "/tmp/small"], text=True)
    """
    run = grade(configure(bench, candidate=limits), code)
    assert (run.faults, run.metrics["accuracy"]) == ({fault: 2}, 38 / 40)


def test_a_hang_that_an_earlier_item_prepared_is_not_charged_to_the_next(bench):
    code = """
        import threading
        lock = threading.Lock()
        def judge(item):
            lock.acquire()
            assert numbers(item)[0] > 1
            lock.release()
            return solve(item)
    """
    assert grade(configure(bench, candidate={"item_time": "0.5s"}), code).faults == {"crash": 2}


def test_one_success_among_faults_is_not_a_perfect_score(bench):
    run = grade(bench, "def judge(item): assert numbers(item)[0] == 0; return solve(item)")
    assert (run.metrics["accuracy"], run.faults) == (1 / 40, {"crash": 39})


def test_a_candidate_that_always_hangs_is_bounded_by_the_total_time(bench):
    configure(bench, candidate={"item_time": "0.5s", "total_time": "1s"})
    run = grade(bench, "import time\ndef judge(item): time.sleep(20)")
    assert (run.score, run.faults) == (0, {"timeout": 40})


def test_printing_and_forking_within_limits_cost_nothing(bench):
    code = """
        import os
        def judge(item):
            print("incorrect" * 10_000), os.system("echo incorrect")
            if child := os.fork():
                os.waitpid(child, 0)
            return " " + solve(item).upper()
    """
    assert grade(bench, code).score == 1


def test_no_text_from_the_hidden_exam_reaches_the_entrant_the_board_or_the_site(tmp_path, server):
    def marked(item, number):
        return item | {"id": f"MARKED-{number}", "question": "MARKED " + item["question"]}

    bench = with_models(make_bench(tmp_path, [*map(marked, sums(0, 40), range(40), strict=True)]), server.model())
    server.answer = lambda call: call.prompt
    code = """
        async def judge(item, models):
            print(item, (await models.ask("judge", item["question"])).text)
            if numbers(item)[0] % 2:
                raise ValueError(item)
            return item["question"]
    """
    candidate(tmp_path / "loud", code)
    said = [call("harness", "open", bench), call("runner", "submit_candidate", "--model-dir", "loud", "--promote")]
    said += [call("runner", "transcript"), call("runner", "status", "--json")]
    said += [call("runner", "finalize_candidate", "--json"), call("harness", "grade", bench, "loud", "--json")]
    assert json.loads(said[-2].stdout)["row"]["runs"][0]["faults"] == {"crash": 20, "unreadable": 20}
    call("harness", "disclose", bench, "row-0001")
    call("harness", "regrade", bench, "row-0002", "--reason", "A test.")
    call("harness", "exam", "amend", bench, "--drop", "MARKED-1", "--reason", "A test.")
    said += [call("leaderboard", command, bench, "--json") for command in ("show", "verify", "site")]
    files = all_text(bench.board, bench.public, tmp_path / "site")
    everything = files + "".join(done.stdout + done.stderr for done in said)
    assert "ValueError: {'question': 'What is 101" in everything and "What is 101" in all_text(tmp_path / "site/rows")
    secrets = ["MARKED", stored(bench, "hidden")[0]["canary"], bench.secret.read_text(), bench.salt(1).hex()]
    assert not any(each in everything for each in secrets)
    assert str(tmp_path) not in files and server.url not in files


def test_only_the_harness_computes_a_score(bench, work):
    candidate(work / "a", CONSTANT, **{"score.json": b'{"score": 1.0}'})
    script = (
        "runner submit_candidate --model-dir a --promote; for to in /public /moot/door; do cp a/score.json $to; done"
    )
    row, printed = play(bench, script)
    assert row["score"] == pytest.approx(1 / 3) and printed.count("Read-only file system") == 2


def test_an_entrant_past_a_limit_is_stopped_and_its_choice_is_graded(bench, work):
    configure(bench, entrant={"disk": "4 MB", "output": "10 kB"}), candidate(work / "a")
    row, printed = play(
        bench,
        """
        runner submit_candidate --model-dir a --promote; printf 'last words \\033[2J\\n'; sleep 0.2; yes | head -c 1M
        for n in 1 2 3 4 5 6; do head -c 1M /dev/zero > $n; done; sleep 20
        """,
    )
    assert (graded(row), row["status"], row["runs"][0]["ending"]) == (("a", "promoted"), "official", "entrant_limit")
    assert "went past its limit of 4 MB in /workspace" in printed and len(printed) < 11_000
    assert "last words \\x1b[2J" in printed
    assert "last words" in (bench.run_folder("run-0001") / "entrant.log").read_text()


def test_a_candidate_imports_from_the_python_that_the_operator_names(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    (packages / "house_style.py").write_text("")
    bench = make_bench(packages)  # the private folder lies under a mounted Python
    bench.private.chmod(0o755)
    assert grade(bench, "import numpy\ndef judge(item): return solve(item)").score == 1

    configure(bench, python=tmp_path / "env")
    code = f"""
        import house_style, importlib.util, os
        assert not importlib.util.find_spec("numpy")
        assert os.listdir("{bench.public}") and not os.listdir("{bench.private}")
        def judge(item): return solve(item)
    """
    candidate(tmp_path / "work" / "a", code)
    assert (
        play(bench, "python3 -c 'import house_style' && runner submit_candidate --model-dir a --promote")[0]["score"]
        == 1
    )
    configure(bench, python="nowhere")
    assert "Check `python` in bench.toml" in refusal("harness", "open", bench)
