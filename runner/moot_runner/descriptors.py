"""Linux's descriptors for processes and for files in memory. conda's Python is built without the calls in `os`."""

import ctypes
import os
import signal

_LIBC = ctypes.CDLL(None, use_errno=True)
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _MFD_CLOEXEC = 424, 434, 1  # on x86_64 and aarch64 alike


def process_handle(pid: int) -> int:
    """It turns readable when the process ends, and never comes to mean another process."""
    return _syscall(_PIDFD_OPEN, pid, 0)


def kill_by_handle(handle: int) -> None:
    _syscall(_PIDFD_SEND_SIGNAL, handle, signal.SIGKILL, 0, 0)


def memory_file() -> int:
    return _checked(_LIBC.memfd_create(b"moot", _MFD_CLOEXEC))


def _syscall(*numbers: int) -> int:
    return _checked(_LIBC.syscall(*map(ctypes.c_long, numbers)))


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
