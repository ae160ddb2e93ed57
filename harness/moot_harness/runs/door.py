"""A run's door: its requests over HTTP, and the Unix socket at which whoever can reach it is the entrant."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Middleware

from moot_harness.runs import views
from moot_harness.runs.run import Run
from moot_schemas.api import KEY_HEADER, PREFIX
from moot_schemas.board import Ending, Held
from moot_schemas.errors import MootError, Refused, explain
from moot_schemas.places import SOCKET, socket_address

MAX_REQUEST = 2**17
MAX_KEY = 128
PATIENCE, LEAST_BYTES = 10, 2**14  # a remote request must end, or bring so many bytes, in every so many seconds
_MALFORMED = (
    ConnectionError,
    HttpProcessingError,
    web.RequestPayloadError,
    web.HTTPRequestEntityTooLarge,
    msgspec.DecodeError,
    UnicodeError,
    RecursionError,
)
_Offset = Annotated[int, msgspec.Meta(ge=0, le=2**50)]
Action = Callable[[Run, web.Request], Awaitable[object]]


class _Query(msgspec.Struct):
    candidate: str | None = None
    item: str | None = None
    wait: bool = False
    command: list[str] = []
    folder: str = "/workspace"
    limit: float | None = None
    job: str = ""
    offsets: tuple[_Offset, _Offset] = (0, 0)


async def _query(request: web.Request) -> _Query:
    async with asyncio.timeout(PATIENCE):
        return msgspec.json.decode(await request.read(), type=_Query)


def _key(request: web.Request) -> str:
    key = request.headers.get(KEY_HEADER, "")
    if not (0 < len(key) <= MAX_KEY and key.isascii()):
        raise Refused(f"A request needs an {KEY_HEADER} header of up to {MAX_KEY} ASCII characters.")
    return key


async def _status(run: Run, request: web.Request) -> object:
    return views.status(run)


async def _report(run: Run, request: web.Request) -> object:
    query = await _query(request)
    return await views.report(run, query.candidate or "", wait=query.wait)


async def _transcript(run: Run, request: web.Request) -> object:
    query = await _query(request)
    return await views.transcript(run, query.candidate, query.item)


async def _submit(run: Run, request: web.Request) -> object:
    async def chunks() -> AsyncIterator[bytes]:
        clock, owed, due = asyncio.get_running_loop().time, 0, 0.0
        while not request.content.at_eof():
            if owed <= 0:
                owed, due = LEAST_BYTES, clock() + PATIENCE
            async with asyncio.timeout_at(due if run.batch.held is Held.REMOTE else None):
                chunk = await request.content.readany()
            owed -= len(chunk)
            yield chunk

    return await run.submit(_key(request), chunks(), promote=request.query.get("promote") == "1")


async def _receipt(run: Run, request: web.Request) -> object:
    """The first answer to the request with this key, or null. It spares sending a large candidate again."""
    async with run.journal.turn:
        return run.state.answer(key) if (key := _key(request)) in run.state.answers else None


async def _promote(run: Run, request: web.Request) -> object:
    return await run.promote(_key(request), (await _query(request)).candidate or "")


async def _finalize(run: Run, request: web.Request) -> object:
    receipt = await run.finalize(_key(request), (await _query(request)).candidate)
    return {**receipt, "row": await _row(run)} if run.batch.held is Held.SHELL else receipt


async def _compute(run: Run, request: web.Request) -> object:
    query = await _query(request)
    return await run.jobs.add(_key(request), query.command, query.folder, query.limit)


async def _output(run: Run, request: web.Request) -> object:
    query = await _query(request)
    return await run.jobs.output(query.job, query.offsets)


async def _cancel(run: Run, request: web.Request) -> object:
    run.jobs.cancel(name := (await _query(request)).job)
    await run.journal.until(lambda: run.state.jobs[name].ended)
    return run.state.job_status(name)


async def _cancel_scoring(run: Run, request: web.Request) -> object:
    candidate = (await _query(request)).candidate or ""
    if run.journal.time_left:  # After the close, the chosen candidate's scoring belongs to its row.
        await run.checks.cancel_scoring(candidate)
    return await views.report(run, candidate, wait=False)


async def _close(run: Run, request: web.Request) -> object:
    if run.batch.held is not Held.SHELL:
        raise Refused("This run closes at its deadline, when it is finalized, or when its command ends.")
    run.journal.end(Ending.ENTRANT_DONE)
    return await _row(run)


async def _row(run: Run) -> object:
    await run.journal.until(lambda: run.row)
    return run.row


ACTIONS: dict[tuple[str, str], Action] = {
    ("GET", "status"): _status,
    ("POST", "report"): _report,
    ("POST", "transcript"): _transcript,
    ("POST", "submit"): _submit,
    ("POST", "receipt"): _receipt,
    ("POST", "promote"): _promote,
    ("POST", "finalize"): _finalize,
    ("POST", "compute"): _compute,
    ("POST", "output"): _output,
    ("POST", "cancel"): _cancel,
    ("POST", "cancel_scoring"): _cancel_scoring,
    ("POST", "close"): _close,
}


async def answer(run: Run, action: Action, request: web.Request) -> web.Response:
    try:
        document, status = await action(run, request), 200
    except TimeoutError:
        document, status = {"error": "The request came too slowly."}, 408
    except _MALFORMED:
        document, status = {"error": "The request was malformed, too large or cut short."}, 400
    except Refused as refusal:
        document, status = {"error": str(refusal)}, 409
    except (MootError, OSError) as error:
        document = {"error": run.queues.excuse(run.id, explain(error))}
        status = 507 if isinstance(error, OSError) else 500
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


def application(middlewares: Sequence[Middleware] = ()) -> web.Application:
    handling = {"read_bufsize": 2**21, "auto_decompress": False}
    return web.Application(client_max_size=MAX_REQUEST, handler_args=handling, middlewares=middlewares)


@asynccontextmanager
async def open_door(run: Run, folder: Path, more: Sequence[web.RouteDef] = ()) -> AsyncIterator[None]:
    app = application()
    for (method, name), action in ACTIONS.items():
        app.router.add_route(method, f"{PREFIX}/{name}", partial(answer, run, action))
    app.add_routes(more)
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    (folder / SOCKET).unlink(missing_ok=True)
    server = web.AppRunner(app, access_log=None, shutdown_timeout=1, lingering_time=0)
    await server.setup()
    try:
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(folder) as address:
            listener.bind(address)
        # The private folder around it keeps others out, and a sandbox's user may not be the operator.
        os.chmod(folder / SOCKET, 0o666)
        await web.SockSite(server, listener).start()
        yield
    finally:
        await server.cleanup()
        (folder / SOCKET).unlink(missing_ok=True)
