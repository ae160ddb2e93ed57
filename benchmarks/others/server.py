"""A chat server that costs next to nothing, and always agrees. Usage: server.py LATENCY"""

import asyncio
import json
import re
import sys


def reply(text):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": 500, "completion_tokens": 4, "total_tokens": 504}
    body = json.dumps(
        {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}
    )
    return f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


RULING, REVIEW = reply("VERDICT: correct"), reply("VERDICT: yes")
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
LATENCY = float(sys.argv[1])


class Connection(asyncio.Protocol):
    received = b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        if ended and len(body) >= int(LENGTH.search(head)[1]):
            self.received, said = b"", REVIEW if b"VERDICT: yes" in body else RULING
            if LATENCY:
                asyncio.get_running_loop().call_later(LATENCY, self.transport.write, said)
            else:
                self.transport.write(said)


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
