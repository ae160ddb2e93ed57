"""`harness run`, `grade`, `regrade` and `resume`, as plain functions."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import read_settings
from moot_harness.board.amending import rescore
from moot_harness.board.batches import require_attempts, require_own_names
from moot_harness.grading.preflight import require_accepted_calls
from moot_harness.records.events import Given, InSandbox, Opened
from moot_harness.records.ledger import Ledger
from moot_harness.runs.observer import Observer
from moot_harness.runs.service import Resume, Service, serving
from moot_harness.together import blocking
from moot_schemas.board import Row
from moot_schemas.errors import Refused
from moot_schemas.places import typed


def serve[T](
    bench: Bench,
    work: Callable[[Service], Awaitable[T]],
    observer: Observer | None,
    *,
    roles: Mapping[str, str] | None = None,
    sandbox: str | None = None,
    resume: Resume = "quick",
) -> T:
    settings = read_settings(bench.settings, roles, sandbox)

    async def main() -> T:
        async with serving(bench, observer, settings, resume) as service:
            return await work(service)

    try:
        return blocking(main())
    except KeyboardInterrupt as interrupt:
        step = "run the same command again" if resume == "nothing" else f"harness resume {typed(bench.root)}"
        interrupt.add_note(f"Nothing finished is lost. To go on: {step}")
        raise


def run(
    bench: Bench,
    entrant: str,
    command: Sequence[str] = (),
    *,
    workspace: Path | None = None,
    budget: float | None = None,
    parallel: int = 1,
    seeds: int = 1,
    roles: Mapping[str, str] | None = None,
    sandbox: str | None = None,
    observer: Observer | None = None,
) -> Row:
    """Run an entrant's command in a sandbox, once for each seed, and publish the row."""
    if not all(part == part.encode(errors="replace").decode() and "\0" not in part for part in command):
        raise Refused("The entrant's command is not UTF-8 text.")
    if parallel > 1 and not command:
        raise Refused("Shells cannot share a terminal, so --parallel needs a command.")

    async def work(service: Service) -> Row:
        plan = InSandbox(list(command), parallel)
        return await service.enter(entrant, plan, seeds=seeds, budget=budget, files=workspace)

    return serve(bench, work, observer, roles=roles, sandbox=sandbox)


def grade(
    bench: Bench,
    candidates: Sequence[Path],
    *,
    entrant: str | None = None,
    seeds: int = 1,
    roles: Mapping[str, str] | None = None,
    sandbox: str | None = None,
    observer: Observer | None = None,
) -> list[Row]:
    """A row for each candidate, under its own name by default. All are opened first, so that all resume.

    Repeating an interrupted command finishes its rows, and opens no others for them.
    """

    async def work(service: Service) -> list[Row]:
        artifacts = await service.store_candidates(candidates)
        plans = [Given(artifact, str(path.resolve())) for artifact, path in zip(artifacts, candidates, strict=True)]
        resumed = [service.take_resumed(entrant or plan.artifact.name, plan, seeds) for plan in plans]
        new_plans = [plan for plan, task in zip(plans, resumed, strict=True) if task is None]
        new_rows = iter(await grade_plans(service, new_plans) if new_plans else [])
        return [await task if task else next(new_rows) for task in resumed]

    async def grade_plans(service: Service, plans: Sequence[Given]) -> list[Row]:
        artifacts = [plan.artifact for plan in plans]
        with service.log.locked() as board:
            if entrant is None:
                require_own_names(board, service.ledger, plans)
            for name, row_count in Counter(entrant or artifact.name for artifact in artifacts).items():
                require_attempts(board, service.ledger, name, service.settings, row_count=row_count)
        grader = await service.ready(artifacts)
        for artifact in artifacts:
            await require_accepted_calls(grader, artifact, f"preflight-{secrets.token_hex(8)}")
        batches = [await service.open(entrant or plan.artifact.name, plan, seeds=seeds) for plan in plans]
        return [await service.conduct(opened) for opened in batches]

    return serve(bench, work, observer, roles=roles, sandbox=sandbox)


def regrade(
    bench: Bench,
    row: str,
    reason: str | None = None,
    *,
    roles: Mapping[str, str] | None = None,
    observer: Observer | None = None,
) -> Row:
    """A successor that takes over the row's candidates and choices, and by default its roles. It uses no attempt."""
    with closing(Ledger(bench.private)) as ledger:
        before = opened.settings.roles if (opened := ledger.latest(Opened, row)) else {}

    async def work(service: Service) -> Row:
        await asyncio.gather(*service.resumed, return_exceptions=True)
        finished = [
            each for task in service.resumed if not task.exception() and (each := task.result()).regrades == row
        ]
        return finished[0] if finished else await service.conduct(await service.regrade(row, reason))

    return serve(bench, work, observer, roles={**before, **(roles or {})})


def resume(bench: Bench, observer: Observer | None = None, *, play: bool = True) -> list[Row]:
    """Finish whatever a crash interrupted; with `play`, also the seeds that never started."""

    async def work(service: Service) -> list[Row]:
        await asyncio.gather(*service.resumed, return_exceptions=True)
        rescored = await asyncio.to_thread(rescore, bench, service.log, service.ledger, service.observer.progress)
        return [*(task.result() for task in service.resumed), *rescored]

    return serve(bench, work, observer, resume="all" if play else "quick")
