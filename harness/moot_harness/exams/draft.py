"""A benchmark while it is being made. It gets its name whole, or not at all."""

import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import TEMPLATE, Settings, read_settings
from moot_harness.records.durable import owner_only, place
from moot_harness.records.ledger import Ledger
from moot_harness.records.temporary import create_temporary_directory
from moot_schemas.errors import HarnessFault, Refused

# In the order in which they are placed. A folder is not a benchmark until it has the last.
_PARTS = ("private", "public", "board")


@contextmanager
def drafting(root: Path, *, resumable: bool = False) -> Iterator[Bench]:
    """The draft lies beside `root`, which may already hold the operator's bench.toml.

    A `resumable` draft is kept for the next attempt. Any other is removed, even if the process is killed.
    """
    final = Bench(root.resolve())
    held = {path.name for path in root.iterdir()} if root.exists() else set()
    if held and (final.settings.name not in held or held.intersection(_PARTS)):
        raise Refused(f"{root} already holds files. Choose a new folder, or one that has only your bench.toml.")
    if final.root == Path.cwd() and not held:
        raise Refused("A benchmark needs a folder of its own. Name one below this folder.")
    settings_of(root)
    final.root.parent.mkdir(parents=True, exist_ok=True)
    staging = _lock_resumable_draft(final.root) if resumable else create_temporary_directory(final.root.parent)
    with staging as directory:
        draft = Bench(directory)
        _lay_out(draft)
        yield draft
        for part in _PARTS if held else [""]:
            place(draft.root / part, final.root / part)


@contextmanager
def _lock_resumable_draft(root: Path) -> Iterator[Path]:
    """Yield the draft directory of `root`. It is kept after an interruption, and after a failure with paid calls."""
    draft = Bench(root.with_name(f".{root.name}.draft"))
    draft.private.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(draft.private / "draft.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise Refused(f"Another harness is making {root} right now.") from None
    keep = False
    try:
        yield draft.root
    except BaseException as error:
        keep = isinstance(error, KeyboardInterrupt | HarnessFault) or (draft.private / "calls.sqlite").exists()
        if keep:
            error.add_note("Nothing finished is lost. Run the command again to go on.")
        raise
    finally:
        if not keep:
            shutil.rmtree(draft.root, ignore_errors=True)
        lock.release()


def settings_of(root: Path, roles: Mapping[str, str] | None = None) -> Settings:
    """Of a benchmark that is still to be made."""
    own = Bench(root).settings
    return read_settings(own if own.exists() else TEMPLATE, roles)


def _lay_out(draft: Bench) -> None:
    """An earlier attempt keeps its secret and its records, and loses the rest."""
    for leftover in (draft.board, draft.public, draft.exam_folder(1)):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.oracle.unlink(missing_ok=True)
    (draft.board / "log").mkdir(parents=True)
    draft.public.mkdir()
    draft.public.chmod(0o755)
    shutil.copyfile(TEMPLATE, draft.settings)
    make_private(draft)


def make_private(draft: Bench) -> None:
    """The secret and the ledger, unless they are there."""
    draft.private.mkdir(mode=0o700, parents=True, exist_ok=True)
    (draft.private / ".gitignore").write_text("*\n")
    if not draft.secret.exists():
        fresh = draft.secret.with_suffix(".new")
        with open(fresh, "w", opener=owner_only) as file:
            file.write(secrets.token_hex(32))
        place(fresh, draft.secret)
    Ledger(draft.private, create=True).close()
