"""Sends calls through a real gateway in the test's own process."""

import asyncio
import itertools
import json
from types import SimpleNamespace

import pytest

from moot_harness.bench.settings import read_settings
from moot_harness.models.gateway import Account, Gateway
from moot_harness.together import together
from moot_schemas.wire import Faulted
from support import with_models

_run_numbers = itertools.count()


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr("moot_harness.models.endpoint.FIRST_BACKOFF", 0.001)
    monkeypatch.setattr("moot_harness.models.endpoint.CONTROL_INTERVAL_SECONDS", 0.001, raising=False)


def encode_request(request):
    """Encode a prompt, or the arguments of `models.ask`. Bytes are an SDK's path and body."""
    if isinstance(request, bytes):
        return request
    arguments = {"prompt": request} if isinstance(request, str) else dict(request)
    messages = [{"role": "user", "content": arguments.pop("prompt", "hello")}]
    return json.dumps({"role": "judge", "messages": messages, **arguments}).encode()


def encode_sdk_request(path="/v1/chat/completions", **body):
    return f"{path}\n{json.dumps({'model': 'judge', **body})}".encode()


def send_calls(bench, model, *requests, run=None, is_sequential=False, items=None, **tables):
    """Send each request as a case of one run. `outcomes` holds each reply's text, or its fault."""
    with_models(bench, model, **tables)
    run = run or f"run-{next(_run_numbers)}"
    sitting = f"{run}/exam"
    result = SimpleNamespace(reasons=[], sitting=sitting)

    async def send_call(account, case, request):
        payload = encode_request(request)
        item = items[case].encode() if items else payload
        try:
            reply = await account.tab(sitting, "hidden", case, item).ask(payload)
        except Faulted as fault:
            result.reasons.append(fault.reason)
            return fault.fault
        return reply.partition(b"\n")[2].decode() if isinstance(request, bytes) else json.loads(reply)[0]

    async def send_all():
        async with Gateway(bench.private) as gateway:
            account = Account(gateway, read_settings(bench.settings), run, 1)
            cases = [(case, request) for case, request in enumerate(requests) if request is not None]
            if is_sequential:
                result.outcomes = [await send_call(account, *case) for case in cases]
            else:
                result.outcomes = await together(*(send_call(account, *case) for case in cases))
            result.completions = [call[1] for case, _ in cases for call in gateway.record.calls(sitting, case)]
            result.usage = gateway.record.usage(sitting).get("judge")
            result.charged_tokens, _ = gateway.record.charged(run)

    asyncio.run(send_all())
    return result
