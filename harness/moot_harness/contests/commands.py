"""`harness serve`, and the end of a contest, as plain functions."""

import asyncio
import ipaddress
import logging
import resource
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

lazy from aiohttp import web

from moot_harness.bench.folder import Bench
from moot_harness.contests.contest import TICK, Contest, holding, logged
from moot_harness.contests.live_site import LiveSite
from moot_harness.contests.logs import Logged, logging_to
from moot_harness.contests.orders import is_over, open_runs, order_close, ungraded
from moot_harness.records.ledger import Ledger
from moot_harness.records.ownership import CONTEST, is_owned
from moot_harness.runs import commands
from moot_harness.runs.observer import Observer
from moot_harness.runs.service import Service
from moot_harness.runs.state import RunState
from moot_harness.together import together
from moot_leaderboard.log import read_board
from moot_schemas.board import Row
from moot_schemas.errors import Refused
from moot_schemas.selection import claims
from moot_schemas.text import counted, some
lazy from moot_harness.contests.listener import Listener

log = logging.getLogger("moot")


@dataclass(frozen=True)
class Address:
    """Port 0 is any that is free. `certificate` and `key` are PEM files."""

    host: str = "127.0.0.1"
    port: int = 8642
    certificate: Path | None = None
    key: Path | None = None
    behind_proxy: bool = False

    def tls(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        try:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise Refused(
                f"The certificate cannot be used. It takes its own key, unencrypted, and both in PEM: {error}"
            ) from None
        return context

    def bind(self) -> socket.socket:
        try:
            family, *_, place = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
            if not (ipaddress.ip_address(place[0]).is_loopback or self.certificate or self.behind_proxy):
                advice = "Give --cert and --key, or --behind-proxy if a proxy in front does the TLS."
                raise Refused(f"On {self.host}, tokens would cross the network in the clear. {advice}")
            return socket.create_server(place, family=family, backlog=4096)
        except (OSError, UnicodeError) as error:
            raise Refused(f"Cannot listen on {self.host}, port {self.port}: {error}.") from None


def serve(
    bench: Bench,
    address: Address | None = None,
    *,
    title: str = "Leaderboard",
    at_once: int | None = None,
    ready: Callable[[str], None] = lambda url: None,
) -> None:
    """Until SIGTERM or Ctrl-C. `ready` is told the URL once requests are taken."""
    address = address or Address()
    tls, listening = address.tls(), address.bind()
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (min((most := resource.getrlimit(resource.RLIMIT_NOFILE)[1]), 2**16), most)
    )

    async def work(service: Service) -> None:
        await service.grader(service.settings)
        async with holding(service, at_once) as contest:
            await contest.tick()
            site = LiveSite(service, title)
            await (server := Listener(contest, site).runner()).setup()
            working = asyncio.create_task(together(_keep_ticking(contest), site.keep_up()))
            if threading.current_thread() is threading.main_thread():
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, working.cancel)
            try:
                await web.SockSite(server, listening, ssl_context=tls, backlog=4096).start()
                host = f"[{address.host}]" if ":" in address.host else address.host
                ready(url := f"http{'s' * bool(tls)}://{host}:{listening.getsockname()[1]}")
                log.info("serving", extra={"facts": {"url": url, "runs": len(contest.unpublished)}})
                await asyncio.wait([working])
                with suppress(asyncio.CancelledError):
                    working.result()
            finally:
                working.cancel()
                await server.cleanup()

    with listening, logging_to(bench.private / "serve.log"):
        commands.serve(bench, work, Logged(), resume="nothing")


async def _keep_ticking(contest: Contest) -> None:
    while True:
        await asyncio.sleep(TICK)
        try:
            await contest.tick()
            contest.faults.pop(CONTEST, None)
        except Exception as error:
            contest.faults[CONTEST] = contest.faults.get(CONTEST) or logged(error)


def cost_of_closing(bench: Bench) -> str | None:
    """What entrants would lose if the contest closed now."""
    with closing(Ledger(bench.private)) as ledger:
        deadlines = open_runs(board := read_board(bench.root), ledger)
        states = [RunState(run, ledger.events(run)) for run, end in deadlines.items() if end > time.time()]
    if not (cut := [state for state in states if not state.closed]):
        return None
    entrants = {run: batch.entrant for batch in board.batches.values() for run in batch.seeds}
    unchosen = some(entrants[state.id] for state in cut if not claims(state.steps))
    lost = f" Nothing is chosen yet, and so nothing would be graded, for {unchosen}." * bool(unchosen)
    return f"This ends {counted(len(cut), 'run')} of the contest before the deadline, for good.{lost}"


def close(bench: Bench, observer: Observer | None = None) -> list[Row]:
    """End the contest now, and return its rows once the server, or else this process, has graded them."""
    observer, names = observer or Observer(), order_close(bench)
    told = {""}
    try:
        while (left := {*names} & {*_unpublished(bench)}) and is_owned(bench.row_folder(CONTEST)):
            if bench.heartbeat.exists() and (fault := bench.heartbeat.read_text()) not in told:
                told.add(fault)
                observer.note(f"The server is held up, and keeps trying: {fault}")
            observer.progress("The server is grading", len(names) - len(left), len(names))
            time.sleep(0.2 + len(names) / 1000)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("The contest is closed, and the server goes on grading it.")
        raise
    finish(bench, observer)
    board = read_board(bench.root)
    return [board.rows[name] for name in names if name in board.rows]


def finish(bench: Bench, observer: Observer | None = None) -> list[Row]:
    """Grade a contest that has closed, unless a server is there to do so. One that is still open is left alone."""
    if not (names := _unpublished(bench)) or is_owned(bench.row_folder(CONTEST)):
        return []

    async def work(service: Service) -> None:
        async with holding(service, serving=False) as contest:
            await contest.tick()
            total = sum(seat.released for seat in contest.unpublished.values())
            while left := [seat.row for seat in contest.unpublished.values() if seat.released]:
                service.observer.progress("Grading the contest", total - len(left), total)
                if contest.faults.keys() >= {*left}:
                    raise contest.faults[left[0]]
                await asyncio.sleep(TICK / 5)
                await contest.tick()

    if _waits_to_be_graded(bench):
        commands.serve(bench, work, observer, resume="nothing")
    board = read_board(bench.root)
    return [board.rows[name] for name in names if board.is_published(name)]


def _unpublished(bench: Bench) -> list[str]:
    with closing(Ledger(bench.private)) as ledger:
        return ungraded(ledger)


def _waits_to_be_graded(bench: Bench) -> bool:
    with closing(Ledger(bench.private)) as ledger:
        deadlines = open_runs(read_board(bench.root), ledger)
        return len(deadlines) < len(ungraded(ledger)) or is_over(deadlines.values(), time.time())
