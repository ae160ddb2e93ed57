"""A system call filter that shuts two side doors: the kernel's keyrings, and memory that no process shows."""

import errno
import platform
import struct

from moot_schemas.errors import HarnessFault

# From the kernel's asm/unistd_64.h and asm-generic/unistd.h, as (x86_64, aarch64).
_DENIED = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    "io_uring_setup": (425, 425),
}
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE = 0, 4
_X32 = 0x40000000
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.ENOSYS


def program() -> bytes:
    """Classic BPF. Denied calls fail as if the kernel lacked them, which libraries are written to survive."""
    if platform.machine() not in _MACHINES:
        raise HarnessFault(f"Moot's sandbox runs on {' and '.join(_MACHINES)}, not {platform.machine()}.")
    column, architecture = _MACHINES[platform.machine()]
    deny = (_RETURN, 0, 0, _DENY)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), deny]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32), deny]
    for numbers in _DENIED.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[column]), deny]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, (_RETURN, 0, 0, _ALLOW)])
