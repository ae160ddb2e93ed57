"""The `harness` command. Each subcommand imports its work when it is called, so that `--help` is quick."""

import click

from moot_harness.cli import amending, hosting, making, rows, runs, setup, studies, trials, watching
from moot_schemas import __version__
from moot_schemas.commands import Group

exam = Group(
    "exam",
    [making.build, making.generate, amending.check, amending.amend, amending.history],
    help="Label an exam by running its answers, check its labels, and mend them.",
)


@click.group(
    cls=Group,
    commands=[
        setup.demo,
        setup.doctor,
        making.init,
        exam,
        runs.open_,
        runs.close,
        runs.run,
        runs.grade,
        runs.resume,
        hosting.serve,
        hosting.invite,
        hosting.revoke,
        hosting.extend,
        hosting.backup,
        watching.watch,
        watching.timeline,
        rows.audit,
        rows.reproduce,
        rows.export,
        rows.invalidate,
        rows.regrade,
        rows.legacy,
        rows.disclose,
        rows.retire,
        trials.judge,
        trials.transcript,
        studies.study,
        setup.schema,
    ],
)
@click.version_option(__version__)
def main() -> None:
    """Operate a Moot benchmark: make the exam, hold runs, grade them and publish the rows."""
