"""The disk space that uploads leave free, so that the ledger and the call records can always grow."""

import shutil
from pathlib import Path

MAX_RESERVED_BYTES = 2**29
RESERVED_FRACTION = 0.1  # Of a disk too small for MAX_RESERVED_BYTES.


def get_spare_bytes(path: Path) -> int:
    """Return the free bytes on the disk of `path` beyond the reserve, or 0 if there are none."""
    usage = shutil.disk_usage(path)
    reserved_bytes = min(MAX_RESERVED_BYTES, int(usage.total * RESERVED_FRACTION))
    return max(usage.free - reserved_bytes, 0)
