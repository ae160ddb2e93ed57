"""The first process of a Docker sandbox. It runs the command on the harness's own pipes, and ends when either does.

Its end takes every other process with it, and the engine then removes the container.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import termios
import threading
from pathlib import Path

LIFELINE, ORDER = "/moot/lifeline", "/moot/order.json"
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 4, 22, 2


def _prctl(*arguments: object) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(*arguments, *[0] * (5 - len(arguments))):
        raise OSError(ctypes.get_errno(), "the kernel refused to confine the sandbox")


def _confine(rules: bytes) -> None:
    _prctl(_PR_SET_DUMPABLE, 0)  # the command runs as the same user, and must not reach this process
    steps = ctypes.create_string_buffer(rules)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, struct.pack("HP", len(rules) // 8, ctypes.addressof(steps)))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # which, for a first process, means that it is ignored


def main() -> None:
    order, line = json.loads(Path(ORDER).read_bytes()), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.connect(LIFELINE)
    _, (stdin, stdout, stderr), _, _ = socket.recv_fds(line, 1, 3)
    try:
        _confine(bytes.fromhex(order["seccomp"]))
        command = subprocess.Popen(
            order["command"],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=order["workdir"],
            env=order["env"],
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if os.isatty(stdin) else None,
        )
    except OSError as error:
        line.send(str(error).encode(errors="replace"))
        return
    for stream in (stdin, stdout, stderr):
        os.close(stream)
    socket.send_fds(line, [b"started"], [os.open("/", os.O_PATH)])  # by which the harness measures the sandbox

    def end_with_the_harness() -> None:
        try:
            line.recv(1)
        finally:
            os._exit(0)

    threading.Thread(target=end_with_the_harness).start()
    while (ended := os.wait())[0] != command.pid:
        pass  # an orphan
    try:
        status = os.waitstatus_to_exitcode(ended[1])
        line.send(bytes([status if status >= 0 else 128 - status]))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
