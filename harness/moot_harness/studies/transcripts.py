"""`harness study transcript`: one item of a live study, as one candidate heard it."""

from pathlib import Path
from typing import Any

import msgspec

from moot_schemas.api import Hearing, Transcript
from moot_schemas.errors import Refused
from moot_schemas.text import some


class _Line(msgspec.Struct):
    pairing: str
    candidate: str
    id: str
    label: str
    cases: msgspec.Raw


def transcript(
    folder: Path, item: str | None = None, candidate: str | None = None, pairing: str | None = None
) -> Transcript:
    """What is not named is the first, but for the candidate: that is debate, if it was heard."""
    if not (path := folder / "transcripts.jsonl").is_file() or not path.stat().st_size:
        raise Refused(f"{folder} is not the folder of a live protocol study or audit: it has no {path.name}.")
    try:
        lines: list[Any] = msgspec.json.Decoder(_Line).decode_lines(path.read_bytes())
        candidate = candidate or next((each.candidate for each in lines if each.candidate == "debate"), None)
        for name, wanted in (("pairing", pairing), ("candidate", candidate), ("id", item)):
            there = [getattr(each, name) for each in lines]
            if not (lines := [each for each in lines if wanted in (None, getattr(each, name))]):
                raise Refused(f"The study has no {name} {wanted!r}, only {some(there, 10) or 'an unnamed one'}.")
        first = lines[0]
        cases = msgspec.json.decode(first.cases, type=list[Hearing])
    except ValueError as error:
        raise Refused(f"{path} is damaged: {error}.") from None
    sitting = ": ".join(filter(None, [first.pairing, first.candidate]))
    return Transcript(sitting=sitting, id=first.id, label=first.label, cases=cases)
