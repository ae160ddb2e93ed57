"""A board as a site offers it for download: board.zip."""

import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from moot_schemas.errors import Refused
from moot_schemas.swelling import refuse_swelling

MAX_FILES = 200_000
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    LookupError,
    FileExistsError,
    NotADirectoryError,
    IsADirectoryError,
)


@contextmanager
def unzipped(path: Path) -> Iterator[Path]:
    """A zip file's content, in a folder that lasts for the block. Any other path is left as it is."""
    if not (path.suffix.lower() == ".zip" and path.is_file()):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="moot-") as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                if len(members := archive.infolist()) > MAX_FILES:
                    raise Refused(f"it holds over {MAX_FILES:,} files.")
                if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
                    raise Refused("it is not packed as a site packs it. Unzip it, and name the folder.")
                if not any(member.filename.startswith(("log/", "board/log/")) for member in members):
                    raise Refused("it holds no board.")
                refuse_swelling(path.stat().st_size, sum(member.file_size for member in members))
                archive.extractall(folder := Path(scratch, path.name))  # which makes no link, and keeps to the folder
        except Refused as refusal:
            raise Refused(f"{path}: {refusal}") from None
        except _DAMAGE as error:
            raise Refused(f"{path} is not a whole zip file ({error}). Download it again.") from None
        yield folder
