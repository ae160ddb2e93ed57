"""Sizes, durations and moments, as people write and read them."""

import re
from datetime import UTC, datetime

from moot_schemas.errors import Refused

_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"(\d{1,12}(?:\.\d+)?)\s*"
MAX_DURATION = 366 * 86400


def parse_size(text: str) -> int:
    match = re.fullmatch(_NUMBER + r"([kmg]i?b|b)", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise Refused(f"{text!r} is not a size. Write it like '16 MB' or '2 GiB'.")
    return round(float(match[1]) * _BYTES[match[2]])


def parse_duration(text: str) -> float:
    part = _NUMBER + r"(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
    spelled = text.strip().lower()
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(part, spelled))
    if re.sub(part, "", spelled) or not 0 < seconds <= MAX_DURATION:
        raise Refused(f"{text!r} is not a duration of up to a year. Write it like '90s', '1h30m' or '14d'.")
    return seconds


def parse_moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise Refused(f"{text!r} needs a date, a time and an offset, like '2027-03-01T18:00+01:00'.")
    return moment.timestamp()


def show_size(size: int) -> str:
    for unit in ("GiB", "GB", "MiB", "MB"):
        if size and size % _BYTES[unit.lower()] == 0:
            return f"{size // _BYTES[unit.lower()]} {unit}"
    for unit in ("GB", "MB", "kB"):
        if size >= _BYTES[unit.lower()]:
            return f"{round(size / _BYTES[unit.lower()], 1):g} {unit}"
    return f"{size} B"


def show_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    parts: list[tuple[int, str]] = []
    rest = int(seconds)
    for unit, size in _SECONDS.items():
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def show_moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
