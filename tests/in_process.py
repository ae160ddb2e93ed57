"""Runs Moot's commands in the test's own process, which saves their start-up time."""

import json

from click.testing import CliRunner

from moot_harness.cli import main as harness
from moot_leaderboard.cli import main as leaderboard
from moot_runner.cli import main as runner

PROGRAMS = {"harness": harness, "leaderboard": leaderboard, "runner": runner}


def invoke_command(command, *arguments, expected_status=0):
    """Run `command`, such as "harness exam check", and return click's result."""
    program, *subcommand = command.split()
    result = CliRunner().invoke(PROGRAMS[program], [*subcommand, *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == expected_status, result.output
    return result


def invoke_json(command, *arguments, **options):
    return json.loads(invoke_command(command, "--json", *arguments, **options).stdout)
