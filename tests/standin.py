"""A model server on loopback whose every move a test can script."""

import asyncio
import inspect
import json
import re
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from aiohttp import web

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def chat(text, finish="stop", usage=USAGE, logprobs=None, **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    if logprobs:
        top = [{"token": token, "logprob": value} for token, value in logprobs.items()]
        choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
    return web.json_response({"model": "served", "choices": [choice], "usage": usage})


def error(status, message="no", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


def responses_reply(*output, status="completed"):
    """Return a reply of the Responses API. A string in `output` becomes a message."""
    items = [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": item}]}
        if isinstance(item, str)
        else item
        for item in output
    ]
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return web.json_response({"id": "resp_1", "model": "served", "status": status, "output": items, "usage": usage})


def event_stream(*events):
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


def truth(call):
    """The right label for one of the sums in support.py."""
    left, right = re.search(r"What is (\d+) \+ (\d+)", call.prompt).groups()
    return "correct" if f"\n{int(left) + int(right)}\n" in call.prompt else "incorrect"


def competent(call):
    return f"VERDICT: {truth(call)}"


class StandIn:
    """`answer` gets a call and returns text or a response. Probes go to `probe`, and are kept apart."""

    def __init__(self):
        self.calls, self.probes = [], []
        self.answer = competent
        self.probe = lambda call: chat("one", logprobs={"one": -1})
        self.at_once = self.most_at_once = 0

    async def handle(self, request):
        body = await request.json()
        turns = body.get("messages", body.get("input"))
        prompt = turns if isinstance(turns, str) else "\n".join(str(turn.get("content")) for turn in turns)
        call = SimpleNamespace(body=body, prompt=prompt, request=request, at=asyncio.get_running_loop().time())
        probing = prompt.removeprefix("[{'text': '").startswith("Count from one")
        (self.probes if probing else self.calls).append(call)
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            answer = (self.probe if probing else self.answer)(call)
            answer = await answer if inspect.isawaitable(answer) else answer
            return chat(answer) if isinstance(answer, str) else answer
        finally:
            self.at_once -= 1

    def model(self, **settings):
        return {"provider": "openai", "model": "m", "base_url": self.url, **settings}


@contextmanager
def standing_in():
    server, loop = StandIn(), asyncio.new_event_loop()
    app = web.Application(client_max_size=2**26)
    app.add_routes(web.post(f"/v1/{path}", server.handle) for path in ("chat/completions", "responses", "messages"))
    app.add_routes([web.post("/model/{name}/converse", server.handle)])
    runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield server
    finally:
        loop.call_soon_threadsafe(loop.stop), thread.join()
        loop.run_until_complete(runner.cleanup()), loop.close()
