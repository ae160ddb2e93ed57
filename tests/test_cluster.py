"""Grading on a real Dask cluster on loopback, and on the idle cores of one machine."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from moot_harness.grading import cluster as spreading
from moot_harness.records.ledger import Ledger
from moot_harness.runs import commands
from moot_harness.runs.observer import Observer
from moot_harness.sandboxes.usage import Machine
from moot_schemas.errors import HarnessFault
from support import PERFECT, SCRIPTS, candidate, eventually, make_bench, rows, sums, with_models

UNEVEN = """
import time
def judge(item):
    time.sleep(0.03)
    assert numbers(item)[0] % 17
    return solve(item) if numbers(item)[0] % 5 else "correct"
"""


class Cluster(ExitStack):
    """All that the harness sends passes through `address`, and is kept in `sent`."""

    def __init__(self):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._start("scheduler", "--port", self._port, "--no-dashboard")
        self.workers, self.sent = [self.worker(), self.worker()], bytearray()
        tap = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"tcp://127.0.0.1:{tap.getsockname()[1]}"
        eventually(lambda: Path("dask.log").read_text().count("Registered to") == 2, 60)
        threading.Thread(target=self._tap, args=[tap], daemon=True).start()

    def worker(self):
        options = ["--nthreads", 1, "--no-nanny", "--no-dashboard", "--local-directory", "workers"]
        return self._start("worker", f"tcp://127.0.0.1:{self._port}", *options)

    def _start(self, *arguments):
        command = [SCRIPTS / "dask", *arguments, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen([*map(str, command)], stderr=self.enter_context(open("dask.log", "a")))  # noqa: SIM115
        self.callback(process.wait), self.callback(process.kill)
        return process

    def _tap(self, tap):
        def pump(source, sink, kept):
            with suppress(OSError), source:
                while data := source.recv(2**20):
                    kept += data
                    sink.sendall(data)

        with suppress(OSError):
            while ours := tap.accept()[0]:
                theirs = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((ours, theirs, self.sent), (theirs, ours, bytearray())):
                    threading.Thread(target=pump, args=ends, daemon=True).start()


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster


def on(bench, address):
    bench.settings.write_text(f'scheduler = "{address}"\n' + bench.settings.read_text())


def verdicts(bench, run):
    with closing(Ledger(bench.private)) as ledger:
        return sorted((each.case, each.fault or each.text) for each in ledger.outcomes(f"{run}/exam"))


def test_a_cluster_that_loses_a_worker_gives_the_verdicts_of_one_machine(tmp_path, cluster):
    class Killer(Observer):
        def progress(self, what, done, total):
            if "hidden" in what and 20 < done < total and cluster.workers[0].poll() is None:
                cluster.workers[0].kill()

    bench = make_bench(tmp_path, sums(0, 240), sums(1000, 10))
    folder = candidate(tmp_path / "uneven", UNEVEN, weights=b"WEIGHTS" + os.urandom(2**20))
    [local] = commands.grade(bench, [folder])
    on(bench, cluster.address)
    [spread] = commands.grade(bench, [folder], observer=Killer())
    assert cluster.workers[0].wait(1) == -9 and verdicts(bench, "run-0002") == verdicts(bench, "run-0001")
    assert (spread.score, spread.ci, spread.runs[0].faults) == (local.score, local.ci, {"crash": 15})
    assert cluster.sent.count(b"WEIGHTS") == 2


def test_no_label_or_key_reaches_a_worker_and_its_calls_go_through_the_gateway(tmp_path, cluster, server, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "a-key-for-the-gateway")
    items = [item | {"id": f"ID-{n}"} for n, item in enumerate(sums(0, 40))]
    bench = with_models(make_bench(tmp_path, items), server.model(api_key_env="SOME_KEY"), budget={"calls": 1})
    on(bench, cluster.address)
    # No label is spelled out in the candidate or in a reply, so any that is sent would be the exam's.
    server.answer = lambda call: str(sum(map(int, call.prompt[8:-1].split("+"))))
    (folder := tmp_path / "asks").mkdir()
    (folder / "candidate.toml").write_text('name = "asks"\nentry = "judge:judge"\n')
    (folder / "judge.py").write_text(
        "async def judge(item, models):\n"
        "    for _ in range(1 + (item['answer'] == '1000')):\n"
        "        reply = await models.ask('judge', item['question'])\n"
        "    return 'in' * (reply.text != item['answer']) + 'tcerroc'[::-1]\n"
    )
    [row] = commands.grade(bench, [folder])
    assert (row.usage.calls, row.runs[0].faults, row.runs[0].metrics["accuracy"]) == (40, {"over_budget": 1}, 39 / 40)
    assert all(item["question"].encode() in cluster.sent for item in items)
    for secret in ("correct", "ID-", "a-key-for", "SOME_KEY", server.url, bench.secret.read_text()):
        assert secret.encode() not in cluster.sent
    assert bench.key("signing") not in cluster.sent and "What is" not in Path("dask.log").read_text()


def test_a_worker_that_lacks_a_package_is_our_fault(bench, tmp_path, cluster, monkeypatch):
    (tmp_path / "site/extra-1.0.dist-info").mkdir(parents=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "more.pth").write_text(
        f"import sys; 'HERE' in __import__('os').environ and sys.path.append('{tmp_path}/site')"
    )
    bench.settings.write_text(f'python = "{tmp_path}/env"\n')
    on(bench, cluster.address)
    monkeypatch.setenv("HERE", "1"), monkeypatch.setattr(spreading, "PATIENCE", 3)
    with pytest.raises(HarnessFault, match=r"lacks extra.*row-0001 is pending"):
        commands.grade(bench, [candidate(tmp_path / "good")])
    assert rows(bench)[0]["status"] == "pending"


def test_a_workers_loads_are_not_the_candidates_time_or_fault(tmp_path, cluster, monkeypatch):
    (data := tmp_path / "data").mkdir(), (data / "weights").touch()
    bench = make_bench(tmp_path, sums(0, 60), sums(100, 2), candidate={"total_time": "2s", "data": [str(data)]})
    on(bench, cluster.address)
    folder = candidate(tmp_path / "heavy", "import time\ntime.sleep(0.5); open('/data/data/weights')\n" + PERFECT)
    assert commands.grade(bench, [folder])[0].score == 1

    class Unmounter(Observer):
        def progress(self, what, done, total):
            (data / "weights").unlink(missing_ok=True)

    monkeypatch.setattr(spreading, "PATIENCE", 1)
    with pytest.raises(HarnessFault, match=r"does not load here.*row-0002 is pending"):
        commands.grade(bench, [folder], observer=Unmounter())


def test_a_busy_candidate_gets_idle_cores_and_no_others(tmp_path, monkeypatch):
    code = "import os, time\nME = os.urandom(8).hex()\ndef judge(item): time.sleep(0.05); return {'verdict': solve(item), 'by': ME}"  # noqa: E501
    bench = make_bench(tmp_path, sums(0, 60), sums(100, 2))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2})
    for run, (idle, sandboxes) in enumerate([(0, 1), (8, 3)], 1):
        monkeypatch.setattr(Machine, "room_for", lambda self, memory, idle=idle: idle)
        assert commands.grade(bench, [candidate(tmp_path / "slow", code)])[0].score == 1
        with closing(Ledger(bench.private)) as ledger:
            outcomes = [*ledger.outcomes(f"run-000{run}/exam")]
        assert len(outcomes) == 60 and len({each.notes["by"] for each in outcomes}) == sandboxes
