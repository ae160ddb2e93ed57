"""Gives a sandboxed shell a terminal of its own, relayed to the operator's. It never holds the real one."""

import asyncio
import os
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_KEYBOARD, _SCREEN = 0, 2
# A program killed at the deadline undoes nothing: leave its screen, stop mouse and paste reports, show the cursor.
_RESET = b"\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b[?25h\x1b[0m\r\n"


def available() -> bool:
    return os.isatty(_KEYBOARD) and os.isatty(_SCREEN)


@contextmanager
def relayed() -> Iterator[int]:
    """Yields the end to hand to the sandbox."""
    loop = asyncio.get_running_loop()
    with ExitStack() as cleanup:
        ours, theirs = os.openpty()
        os.set_blocking(ours, False)
        cleanup.callback(os.close, ours)
        cleanup.callback(os.close, theirs)

        def resize() -> None:
            termios.tcsetwinsize(ours, termios.tcgetwinsize(_SCREEN))

        def relay(source: int, sink: int) -> None:
            with suppress(OSError):
                data = os.read(source, 2**16)
                if not data:
                    loop.remove_reader(source)
                while data:
                    data = data[os.write(sink, data) :]

        resize()
        loop.add_signal_handler(signal.SIGWINCH, resize)
        cleanup.callback(loop.remove_signal_handler, signal.SIGWINCH)
        cleanup.callback(termios.tcsetattr, _KEYBOARD, termios.TCSAFLUSH, termios.tcgetattr(_KEYBOARD))
        tty.setraw(_KEYBOARD, termios.TCSANOW)
        cleanup.callback(os.write, _SCREEN, _RESET)
        cleanup.callback(relay, ours, _SCREEN)
        for source, sink in ((_KEYBOARD, ours), (ours, _SCREEN)):
            loop.add_reader(source, relay, source, sink)
            cleanup.callback(loop.remove_reader, source)
        yield theirs
