"""`candidate.toml`: what a candidate is called and where it starts."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from moot_schemas.errors import Refused
from moot_schemas.text import checked_name, one_line

MANIFEST = "candidate.toml"
MAX_MANIFEST = 64_000
NO_MANIFEST = f"The candidate has no {MANIFEST} at its top. `runner new NAME` writes one to start from."


@dataclass(frozen=True)
class Manifest:
    """It has either `entry` or `protocol`."""

    name: str
    entry: str | None = None
    protocol: dict[str, Any] | None = None
    version: int = 1


def parse_toml(content: bytes, name: str) -> dict[str, Any]:
    if len(content) > MAX_MANIFEST:
        raise Refused(f"{name} is longer than {MAX_MANIFEST:,} bytes.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Refused(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"{name} is not valid TOML: {error}.") from None


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise Refused(NO_MANIFEST)
    with (folder / MANIFEST).open("rb") as file:
        return parse_manifest(file.read(MAX_MANIFEST + 1))


def parse_manifest(content: bytes) -> Manifest:
    keys = parse_toml(content, MANIFEST)
    if keys.pop("version", Manifest.version) != Manifest.version:
        raise Refused(f"{MANIFEST}: `version` is the file format's, and this Moot reads version 1.")
    for key in sorted(keys.keys() - {"name", "entry", "protocol"}):
        raise Refused(
            f"{MANIFEST} has an unknown key `{one_line(key, 40)}`. It takes `name`, and `entry` or [protocol]."
        )
    if "name" not in keys:
        raise Refused(f'{MANIFEST} needs a name, like name = "my-judge".')
    name = checked_name(keys["name"], f"{MANIFEST}: `name`")
    if "protocol" not in keys:
        return Manifest(name, _checked_entry(keys.get("entry")))
    if "entry" in keys:
        raise Refused(f"{MANIFEST} has both `entry` and [protocol]. Keep one.")
    if not isinstance(keys["protocol"], dict):
        raise Refused(f'{MANIFEST}: write [protocol] on a line, and under it the name, like use = "debate".')
    return Manifest(name, protocol=keys["protocol"])


def _checked_entry(entry: object) -> str:
    module, _, function = entry.partition(":") if isinstance(entry, str) else ("", "", "")
    if not (function.isidentifier() and all(part.replace("-", "_").isidentifier() for part in module.split("."))):
        raise Refused(f'{MANIFEST} needs entry = "module:function", like "judge:judge" for judge.py, or a [protocol].')
    if module.endswith(".py"):
        raise Refused(f'{MANIFEST}: an entry names a module, without .py: entry = "{module[:-3]}:{function}".')
    return f"{module}:{function}"
