"""Talks to the service of an open run."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from moot_runner.ways import Body, Door, Dropped, Server, find_way
from moot_schemas.api import KEY_HEADER, PUBLIC_FILES, JobOutput, JobStatus, Receipt, Report, Status, Transcript
from moot_schemas.errors import Refused


class Client:
    """The run behind `door`, or at a `server`. With neither: that of RUNNER_URL, of this sandbox or of this folder."""

    def __init__(self, door: Path | None = None, server: Server | None = None) -> None:
        self._way = server or (Door(door) if door else find_way())
        self.is_remote = isinstance(self._way, Server)

    def status(self) -> Status:
        return cast(Status, self._call("GET", "/status"))

    def report(self, candidate: str, *, wait: bool = False) -> Report:
        """With `wait`, the answer comes when the candidate is settled, or after a few seconds."""
        query = {"candidate": candidate, "wait": wait}
        return cast(Report, self._call("POST", "/report", json.dumps(query).encode()))

    def transcript(self, candidate: str | None = None, item: str | None = None) -> Transcript:
        query = {"candidate": candidate, "item": item}
        return cast(Transcript, self._call("POST", "/transcript", json.dumps(query).encode()))

    def submit(self, source: Path, *, promote: bool = False, key: str | None = None) -> Receipt:
        from moot_runner.packer import pack_into

        key, most, waits = key or os.urandom(16).hex(), self.status()["max_size"], self._way.waits()

        def send(bundle: Iterator[bytes]) -> Receipt:
            return cast(Receipt, self._call("POST", f"/submit?promote={promote:d}", bundle, key))

        while True:
            try:
                return pack_into(send, source, most, follow_links=True)
            except Dropped as dropped:
                waits(dropped)
                if receipt := self._call("POST", "/receipt", key=key):
                    return cast(Receipt, receipt)

    def promote(self, candidate: str, *, key: str | None = None) -> Receipt:
        return self._choose("/promote", candidate, key)

    def finalize(self, candidate: str | None = None, *, key: str | None = None) -> Receipt:
        return self._choose("/finalize", candidate, key)

    def compute(self, command: Sequence[str], limit: float | None = None, *, key: str | None = None) -> JobStatus:
        """Queue a job. It starts in this folder if that is in the workspace."""
        folder = os.getcwd() if Path.cwd().is_relative_to("/workspace") else "/workspace"
        query = {"command": command, "folder": folder, "limit": limit}
        return cast(JobStatus, self._call("POST", "/compute", json.dumps(query).encode(), key))

    def follow(self, job: str) -> Iterator[JobOutput]:
        """The job's output from its start, piece by piece, until it has ended."""
        offsets = [0, 0]
        while True:
            query = json.dumps({"job": job, "offsets": offsets}).encode()
            yield (piece := cast(JobOutput, self._call("POST", "/output", query)))
            if piece["state"] == "ended" and not (piece["out"] or piece["err"]):
                return
            offsets = [offsets[0] + len(piece["out"]), offsets[1] + len(piece["err"])]

    def cancel(self, job: str) -> JobStatus:
        return cast(JobStatus, self._call("POST", "/cancel", json.dumps({"job": job}).encode()))

    def cancel_scoring(self, candidate: str) -> Report:
        """Stop checking and scoring `candidate`, so that later submissions do not wait for it."""
        return cast(Report, self._call("POST", "/cancel_scoring", json.dumps({"candidate": candidate}).encode()))

    def close(self) -> dict[str, Any]:
        """End a run in the operator's own shell, and return its row."""
        return cast(dict[str, Any], self._call("POST", "/close"))

    def _choose(self, path: str, candidate: str | None, key: str | None) -> Receipt:
        return cast(Receipt, self._call("POST", path, json.dumps({"candidate": candidate}).encode(), key))

    def fetch(self, folder: Path) -> list[Path]:
        """Download a hosted contest's public split."""
        if not self.is_remote:
            raise Refused(f"The public items are on this machine already: {self.status()['public']}")
        names = PUBLIC_FILES[: 2 if self.status()["task"] in ("completion", "compression") else 1]
        files = {folder / name: self._way.send("GET", f"/public/{name}", None, {}) for name in names}
        for path in (path for path, content in files.items() if path.exists() and path.read_bytes() != content):
            raise Refused(f"{path} differs from this run's public split. Move it, or choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            path.write_bytes(content)
        return [*files]

    def _call(self, method: str, path: str, body: Body = None, key: str | None = None) -> object:
        """A request sent again under the same `key` gets its first answer and changes nothing."""
        content = self._way.send(method, path, body, {KEY_HEADER: key or os.urandom(16).hex()})
        try:
            return json.loads(content)
        except ValueError:
            raise Refused("What answered is no Moot server. Check RUNNER_URL.") from None
