"""The contest's HTTP server. A token maps to one run's door; all else is the public site."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

from moot_harness.contests.contest import Contest, Seat, logged
from moot_harness.contests.live_site import LiveSite
from moot_harness.contests.orders import token_digest
from moot_harness.runs import door
from moot_harness.runs.queues import OUR_FAULT
from moot_schemas.api import PREFIX, PUBLIC_FILES

IN_FLIGHT, A_SECOND, BURST = 8, 50, 200  # requests of one token
log = logging.getLogger("moot")
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Listener:
    def __init__(self, contest: Contest, site: LiveSite) -> None:
        self._contest, self._site = contest, site
        self._spent_until: dict[str, float] = {}

    def runner(self) -> web.AppRunner:
        app = door.application(middlewares=[_answering])
        app.router.add_get("/healthz", self._health)
        app.router.add_get(PREFIX + "/public/{name}", self._public)
        app.router.add_route("*", PREFIX + "/{action}", self._act)
        app.router.add_get("/{page:.*}", self._page)
        # The time to keep a connection alive is also the time in which its headers must arrive.
        return web.AppRunner(
            app,
            access_log=None,
            logger=logging.getLogger("moot.http"),
            keepalive_timeout=door.PATIENCE,
            lingering_time=door.PATIENCE,
            shutdown_timeout=1,
        )

    def _seat(self, request: web.Request) -> Seat:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (seat := self._contest.seat(token_digest(token.strip()))):
            said = "That token opens no run here. Check RUNNER_TOKEN, or ask the operator for a new one."
            raise web.HTTPUnauthorized(text=said, headers={"WWW-Authenticate": "Bearer"})
        if seat.withdrawn:
            raise web.HTTPForbidden(text=f"The operator has withdrawn {seat.row}: {seat.withdrawn}")
        request[_RUN], now = seat.name, time.monotonic()
        spent = max(self._spent_until.get(seat.name, 0), now) + 1 / A_SECOND
        if seat.users >= IN_FLIGHT or spent > now + BURST / A_SECOND:
            said = f"A run takes {IN_FLIGHT} requests at once, and {A_SECOND} a second."
            raise web.HTTPTooManyRequests(text=said, headers={"Retry-After": "1"})
        self._spent_until[seat.name] = spent
        return seat

    async def _act(self, request: web.Request) -> web.StreamResponse:
        seat = self._seat(request)
        if not (action := door.ACTIONS.get((request.method, request.match_info["action"]))):
            raise web.HTTPNotFound(text="A run takes no such request.")
        async with self._contest.using(seat) as run:
            return await door.answer(run, action, request)

    async def _public(self, request: web.Request) -> web.StreamResponse:
        async with self._contest.using(self._seat(request)) as run:  # the version of the exam that it is scored on
            files = zip(PUBLIC_FILES, (run.grader.public.path, run.grader.bench.public_text), strict=True)
            return _File(dict(files).get(request.match_info["name"]))

    async def _page(self, request: web.Request) -> web.StreamResponse:
        if not (pages := await self._site.pages()):
            raise web.HTTPServiceUnavailable(text="The board is being drawn.", headers={"Retry-After": "5"})
        return _File(pages.get(request.match_info["page"] or "index.html"))

    async def _health(self, request: web.Request) -> web.StreamResponse:
        contest = self._contest
        seats = contest.unpublished.values()
        problems = contest.find_problems()
        counts = {
            "open": sum(not (seat.drained or seat.released) for seat in seats),
            "to_grade": sum(seat.released for seat in seats),
            "waiting_for_a_score": contest.queues.scoring.waiter_count,
            "faults": len(contest.faults),
        }
        return web.json_response({"ok": not problems, "problems": problems, **counts}, status=503 if problems else 200)


_RUN = web.RequestKey("run", str)


class _File(web.FileResponse):
    """A reader who is too slow is cut off."""

    def __init__(self, path: Path | None) -> None:
        if not (path and path.is_file()):
            raise web.HTTPNotFound(text="There is no such page. Check the address, or RUNNER_URL.")
        super().__init__(path, headers={"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"})
        self._patience = door.PATIENCE * (1 + path.stat().st_size / door.LEAST_BYTES)

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        try:
            async with asyncio.timeout(self._patience):
                return await super().prepare(request)
        except TimeoutError:
            if request.transport:
                request.transport.abort()
            raise ConnectionResetError from None


@web.middleware
async def _answering(request: web.Request, handler: _Handler) -> web.StreamResponse:
    """Every refusal is JSON, and every request a line of the log."""
    began = time.monotonic()
    try:
        response = await handler(request)
    except web.HTTPException as refusal:
        kept = {name: value for name, value in refusal.headers.items() if name != "Content-Type"}
        response = web.json_response({"error": refusal.text}, status=refusal.status, headers=kept)
    except Exception as error:
        logged(error)
        response = web.json_response({"error": OUR_FAULT}, status=500)
    facts = {"method": request.method, "path": request.path[:200], "status": response.status, "run": request.get(_RUN)}
    log.debug("request", extra={"facts": facts | {"ms": round(1000 * (time.monotonic() - began), 1)}})
    return response
