"""Stores the candidates that an operator names."""

from collections.abc import Iterator
from pathlib import Path

from moot_harness.bench.settings import Settings
from moot_harness.grading.admission import admit
from moot_harness.records.artifacts import ArtifactStore, Upload
from moot_harness.records.events import Artifact
from moot_runner.packer import pack_into
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task


def store_candidate(source: Path, store: ArtifactStore, scratch: Path, task: Task, settings: Settings) -> Artifact:
    """A folder or an archive. Its links may not lead out of it."""

    def keep(bundle: Iterator[bytes]) -> Artifact:
        upload = Upload(scratch, settings.candidate)
        try:
            for chunk in bundle:
                upload.feed(chunk)
            return store.keep(upload, lambda folder: admit(folder, task, settings))
        finally:
            upload.discard()

    try:
        return pack_into(keep, source, settings.candidate.max_size, follow_links=False)
    except Refused as refusal:
        raise Refused(str(refusal) if str(refusal).startswith(str(source)) else f"{source}: {refusal}") from None
