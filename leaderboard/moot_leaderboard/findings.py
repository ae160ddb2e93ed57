"""A verification as text and as JSON."""

from collections.abc import Mapping, Sequence
from textwrap import TextWrapper
from typing import Any

from moot_leaderboard.verifying import Verification
from moot_schemas.text import counted

SHOWN = 10
OWNED = "Broke a rule, and has been invalidated"


def as_json(found: Verification, titles: Mapping[str, str]) -> dict[str, Any]:
    checks = [
        {"name": name, "title": title, "ok": not found.problems[name], "problems": found.problems[name]}
        for name, title in titles.items()
        if name in found.problems
    ]
    log = {"key": found.key, "entries": len(found.board.entries), "head": found.board.head}
    return {"ok": found.ok, **log, "checks": checks, "owned": found.owned, "notes": found.notes}


def as_text(found: Verification, titles: Mapping[str, str], more: Mapping[str, Sequence[str]]) -> str:
    """`more` has further lists, by their headings."""

    def listed(lines: Sequence[str], indent: str) -> list[str]:
        rest = [f"And {len(lines) - SHOWN:,} more, which --json lists."] * (len(lines) > SHOWN)
        wrapper = TextWrapper(100, indent + "- ", indent + "  ", break_long_words=False, break_on_hyphens=False)
        return [*map(wrapper.fill, (*lines[:SHOWN], *rest))]

    lines = []
    for check in as_json(found, titles)["checks"]:
        lines += [f"{'ok  ' if check['ok'] else 'FAIL'}  {check['title']}", *listed(check["problems"], " " * 6)]
    for heading, items in {OWNED: found.owned, "Notes": found.notes, **more}.items():
        lines += ["", f"{heading}:", *listed(items, "")] if items else []
    if not found.ok:
        return "\n".join([*lines, "", f"FAILED: {counted(sum(map(len, found.problems.values())), 'problem')}."])
    size = f"{counted(len(found.board.rows), 'row')}, up to entry {len(found.board.entries):,} of the log"
    return "\n".join([*lines, "", f"Passed: {size}.", f"  key   {found.key}", f"  head  {found.board.head}"])
