"""A real contest server, and a crowd of entrants in its last seconds. The tests and the benchmarks share them."""

import json
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from moot_runner.client import Client
from moot_runner.ways import Server
from moot_schemas.errors import Refused


class Host:
    """`harness serve`, on one port however often it is started."""

    def __init__(self, bench, *options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._command = [Path(sys.executable).with_name("harness"), "serve", bench, "--json", "--port", self.port]
        self._command += options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(
            [*map(str, self._command)], stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        self.url = json.loads(self.process.stdout.readline())["url"]

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def client(self, token):
        return Client(server=Server(self.url, token))


def rush(host, invitations, deadline, folder, seconds=10, meanwhile=lambda: None):
    """Each submits twice, and promotes about once a second until it is too late.

    Returns the acknowledged choices of each run, and the seconds that each promotion took.
    """
    times = []

    def enter(invitation):
        client, chance, chosen = host.client(invitation.token), random.Random(invitation.run), []
        time.sleep(max(deadline - seconds * chance.uniform(0.7, 1) - time.time(), 0))
        with suppress(Refused):
            for step in range(10**6):
                if step in (0, 3):
                    chosen.append(client.submit(folder, promote=True)["id"])
                else:
                    began = time.perf_counter()
                    chosen.append(client.promote(chance.choice(chosen))["id"])
                    times.append(time.perf_counter() - began)
                time.sleep(chance.uniform(0.5, 1.5))
        return invitation.run, chosen

    with ThreadPoolExecutor(len(invitations)) as pool:
        entering = pool.map(enter, invitations)
        meanwhile()
        return dict(entering), times


def kill_twice(host, deadline):
    for left in (7, 3.5):
        time.sleep(max(deadline - left - time.time(), 0))
        host.kill()
        host.start()


def mishandled(rows, chosen):
    """The runs whose published choices are not just the acknowledged ones, or whose last one was not graded."""
    wrong = []
    for run in (run for row in rows for run in row.runs):
        published = [event.candidate for event in run.events if event.step == "promoted"]
        graded = [run.candidate.id] if run.candidate else []
        if published != chosen[run.id] or graded != published[-1:]:
            wrong.append(run.id)
    return wrong
