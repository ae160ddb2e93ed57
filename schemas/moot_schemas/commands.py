"""What the three commands share: `--json`, one-line errors and exit codes."""

import atexit
import gc
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from moot_schemas import COLLECT_AFTER
from moot_schemas.errors import MootError, Refused, explain
from moot_schemas.text import printable


class Command(click.Command):
    """Takes `--json`, and turns an error into one line and its exit code."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(click.Option(["--json"], is_flag=True, help="Print one JSON document."))

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta["json"] = ctx.params.pop("json")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # `| head` has seen enough
            ctx.exit(0)
        except (MootError, OSError) as caught:
            error = explain(caught)
            message, code = " ".join([str(error), *getattr(caught, "__notes__", [])]), error.exit_code
        except KeyboardInterrupt as interrupt:
            message, code = " ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])]), 130
        if ctx.meta["json"] and not ctx.meta.get("printed"):
            emit({"error": message}, str)
        ctx.close()  # takes down any progress bar
        note("Error: " + message.replace("\n", " "))
        ctx.exit(code)


class Group(click.Group):
    command_class = Command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        gc.set_threshold(COLLECT_AFTER)
        atexit.register(gc.freeze)  # so that the exit does not search the modules for garbage
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class Parsed(click.ParamType[Any]):
    """An option read by one of Moot's parsers, whose refusal is wrong usage."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value)
        except Refused as refusal:
            self.fail(printable(str(refusal)), param, ctx)


def emit(document: object, text: Callable[[], str]) -> None:
    """Print a command's result: the document under `--json`, else the text. A costly document can be a function."""
    meta = click.get_current_context().meta
    meta["printed"] = True
    if meta["json"]:
        click.echo(json.dumps(document() if callable(document) else document, allow_nan=False))
    elif output := printable(text()):
        click.echo(output)


def confirm(question: Callable[[], str | None]) -> None:
    """Before a step that cannot be undone. Only a person is asked, and only if there is a question."""
    if sys.stdin.isatty() and sys.stderr.isatty() and (asked := question()):
        click.confirm(printable(f"{asked} Go on?"), abort=True, err=True)


def note(line: str) -> None:
    click.echo(printable(line), err=True)
