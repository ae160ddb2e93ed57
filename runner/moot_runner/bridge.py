"""Gives an agent a port on the sandbox's own loopback that leads to its run's socket, then becomes the agent."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress


async def _pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
    sink.close()


async def _serve(listener: socket.socket, path: str) -> None:
    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_unix_connection(path)
        await asyncio.gather(_pour(reader, requests), _pour(answers, writer))

    await (await asyncio.start_server(join, sock=listener)).serve_forever()


def main(port: str, path: str, *command: str) -> None:
    listener = socket.create_server(("127.0.0.1", int(port)))
    if not (child := os.fork()):
        if not os.fork():  # an orphan, so that the agent has no child that it did not start
            os.setsid()
            asyncio.run(_serve(listener, path))
        os._exit(0)
    os.waitpid(child, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the agent would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
