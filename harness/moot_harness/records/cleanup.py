"""As a script, waits for the end of its standard input and then removes the directory that its argument names."""

import os
import shutil
import sys
from contextlib import suppress


def remove_tree(directory: str) -> None:
    """Remove `directory` as far as possible, also where a subdirectory is read-only. No link is followed."""
    if os.path.islink(directory):
        return
    shutil.rmtree(directory, ignore_errors=True)
    for parent, names, _ in os.walk(directory):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError, NotImplementedError):
                os.chmod(path, 0o700, follow_symlinks=False)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    remove_tree(sys.argv[1])
