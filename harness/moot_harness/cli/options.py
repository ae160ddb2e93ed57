"""Arguments and options that several commands take."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from moot_harness.exams import PUBLIC_SHARE
from moot_schemas.commands import Parsed
from moot_schemas.errors import Refused
from moot_schemas.text import checked_name, one_line
from moot_schemas.units import parse_duration, parse_moment
lazy from moot_harness.exams.layout import Layout


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise Refused(f"{text!r} has no '='.")
    return name.strip(), value


def _require_unique_keys(context: click.Context, option: click.Parameter, pairs: Pairs) -> Pairs:
    """Reject an option that is repeated with two values for one key, of which only one could apply."""
    values: dict[str, str] = {}
    for key, value in pairs:
        if values.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given twice, as {values[key]!r} and {value!r}. Give it once.")
    return pairs


Pairs = tuple[tuple[str, str], ...]
PAIR = Parsed("pair", _pair)
PATH = click.Path(path_type=Path)
NAME = Parsed("name", lambda text: checked_name(text, "A name"))
DURATION = Parsed("duration", parse_duration)
MOMENT = Parsed("time", parse_moment)

optional_bench = click.argument("bench", required=False, type=PATH)
budget_option = click.option("--budget", type=DURATION, help="Like 90s or 1h. Default: bench.toml's.")
seeds_option = click.option("--seeds", type=click.IntRange(min=1), default=1, help="Runs to average in the row.")
sandbox_option = click.option("--sandbox", type=click.Choice(["bubblewrap", "docker"]), help="Default: bench.toml's.")
roles_option = click.option(
    "--role",
    "roles",
    type=PAIR,
    multiple=True,
    callback=_require_unique_keys,
    metavar="ROLE=NAME",
    help="Bind a role to [models.NAME] this once.",
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the most that it could spend, and call no model.")
prompts_option = click.option("--prompts", is_flag=True, help="Also show each call's whole prompt and thinking.")
yes_option = click.option("--yes", is_flag=True, help="Do not ask, as it would on a terminal.")
_map_option = click.option(
    "--map",
    "columns",
    type=PAIR,
    multiple=True,
    callback=_require_unique_keys,
    metavar="FIELD=COLUMN",
    help="Read a field from another column.",
)
_ignore_option = click.option(
    "--ignore", "ignored_columns", multiple=True, metavar="COLUMN", help="Leave this column out, whatever its name."
)
labels_option = click.option(
    "--label", "labels", type=PAIR, multiple=True, metavar="LABEL=VALUE", help="Read this value as that label."
)
encoding_option = click.option("--encoding", metavar="NAME", help="For a file that is not Unicode, like cp1252.")
sheet_option = click.option("--sheet", metavar="NAME", help="For a workbook in which several sheets would do.")
show_option = click.option("--show", multiple=True, metavar="COLUMN", help="Give candidates this column too.")
group_option = click.option("--group-by", metavar="COLUMN", help="Keeps related items together, as one question does.")
share_option = click.option(
    "--public-share", type=click.FloatRange(0.01, 0.99), default=PUBLIC_SHARE, show_default=True
)


def _scale(text: str) -> list[str]:
    if not (ends := re.fullmatch(r" *(-?\d{1,3}) *(?:-|\.\.|to) *(-?\d{1,3}) *", text)) or int(ends[1]) >= int(ends[2]):
        raise Refused(f"{text!r} is not a scale like 1-5. For ratings in words, add --label 1=poor and so on.")
    return [str(number) for number in range(int(ends[1]), int(ends[2]) + 1)]


def columns_option[F: Callable[..., Any]](command: F) -> F:
    """Add the options that choose a table's columns to `command`."""
    return _map_option(_ignore_option(command))


def classes_options[F: Callable[..., Any]](command: F) -> F:
    command = click.option("--ratings", type=Parsed("LOW-HIGH", _scale), help="For classify: labels in order.")(command)
    return click.option("--classes", metavar="A,B,C", help="For classify. Default: the labels in the file.")(command)


def layout_of(options: dict[str, Any]) -> Layout:
    """From the options above that describe a file."""
    classes, ratings = options.get("classes"), options.get("ratings")
    if classes and ratings:
        raise click.UsageError("Give --classes or --ratings, not both.")
    labelled = {
        "classes": ratings or (next(csv.reader([one_line(classes, 10**6)], skipinitialspace=True)) if classes else ()),
        "ratings": bool(ratings),
    }
    return Layout(**{**options, **labelled, "columns": dict(options.get("columns", ()))})
