"""Keeps the site up with the log. It is drawn in a process of its own, from a snapshot, and swapped in whole."""

import asyncio
import logging
import os
import shutil
import sys
import tempfile
import time
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from pathlib import Path

from moot_harness.runs.service import Service
from moot_leaderboard.log import entry_name
from moot_schemas.errors import MootError

REST = 3  # times as long as the drawing took
_DRAW = "import os; os.nice(10); from moot_leaderboard.cli import main; main()"
log = logging.getLogger("moot")


class LiveSite:
    def __init__(self, service: Service, title: str) -> None:
        self._service, self._title = service, title
        self._pages: dict[str, Path] = {}
        self._tried = asyncio.Event()
        self._entries = 0

    async def pages(self) -> dict[str, Path]:
        """Each file by its address. A request's path is only ever looked up here."""
        with suppress(TimeoutError):
            async with asyncio.timeout(20):
                await self._tried.wait()
        return self._pages

    async def keep_up(self) -> None:
        folders: list[Path] = []
        while True:
            began = time.monotonic()
            if (self._service.bench.board / entry_name(self._entries + 1)).exists():
                try:
                    folders.append(Path(tempfile.mkdtemp(dir=self._service.scratch)))
                    await self._draw(folders[-1])
                    while folders[2:]:  # the one before may still be being read
                        await asyncio.to_thread(shutil.rmtree, folders.pop(0))
                except (MootError, OSError) as error:
                    log.warning("fault", extra={"facts": {"cause": f"The site was not drawn. {error}"}})
                    await asyncio.sleep(30)
                self._tried.set()
            await asyncio.sleep(max(0.5, REST * (time.monotonic() - began)))

    async def _draw(self, folder: Path) -> None:
        entries, out = await asyncio.to_thread(self._snapshot, folder / "board"), folder / "site"
        command = ["-P", "-c", _DRAW, "site", folder / "board", "--out", out, f"--title={self._title}"]
        process = await asyncio.create_subprocess_exec(sys.executable, *map(str, command), stdout=DEVNULL, stderr=PIPE)
        try:
            _, complaint = await process.communicate()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            await asyncio.to_thread(shutil.rmtree, folder)
            raise MootError(complaint.decode(errors="replace")[-500:])
        files = await asyncio.to_thread(list, out.rglob("[!.]*.*"))
        self._pages, self._entries = {path.relative_to(out).as_posix(): path for path in files}, entries

    def _snapshot(self, target: Path) -> int:
        """Links will do, since no file of a board is ever written to."""
        with self._service.log.locked() as board:
            shutil.copytree(
                self._service.bench.board, target, copy_function=os.link, ignore=shutil.ignore_patterns(".*")
            )
            return len(board.entries)
