"""`harness run --agent`, as plain functions."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from moot_harness.agents.brief import brief
from moot_harness.agents.launch import launch, withheld
from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import Settings
from moot_harness.board.batches import require_attempts
from moot_harness.models import relay
from moot_harness.models.dialects import DIALECTS
from moot_harness.records.events import InSandbox
from moot_harness.runs.commands import serve
from moot_harness.runs.observer import Observer
from moot_harness.runs.service import Service
from moot_harness.sandboxes.choosing import Sandboxes
from moot_harness.sandboxes.interface import Spec
from moot_schemas.board import Row
from moot_schemas.errors import Refused
from moot_schemas.text import MAX_NAME, one_line


@dataclass(frozen=True)
class Agent:
    """`scaffold` is a built-in's name or a file, and `model` a table of bench.toml or a maker's name for a model."""

    scaffold: str
    model: str
    effort: str


def plan_of(
    bench: Bench, agent: Agent, *, budget: float | None = None, roles: Mapping[str, str] | None = None
) -> InSandbox:
    """The exact launch. It starts nothing and calls no model."""

    async def work(service: Service) -> InSandbox:
        return _plan(service, agent, budget, 1)

    return serve(bench, work, None, roles=roles, resume="nothing")


def run_agent(
    bench: Bench,
    agent: Agent,
    entrant: str | None = None,
    *,
    workspace: Path | None = None,
    budget: float | None = None,
    parallel: int = 1,
    seeds: int = 1,
    roles: Mapping[str, str] | None = None,
    sandbox: str | None = None,
    observer: Observer | None = None,
) -> Row:
    """Take an agent from its brief to its row. Whatever is sure to fail is found before the row opens."""

    async def work(service: Service) -> Row:
        plan = _plan(service, agent, budget, parallel)
        assert plan.agent
        model, settings = plan.agent.model, service.settings
        name = entrant or one_line(f"{plan.agent.scaffold} {model.name.rpartition('/')[2]} {agent.effort}", MAX_NAME)
        with service.log.locked() as board:
            require_attempts(board, service.ledger, name, settings, agent=plan.agent.published())
        await _find_program((await service.grader(settings)).sandboxes, settings, plan.command[0], workspace)
        await relay.probe(service.gateway, model, DIALECTS[plan.agent.api], settings.agent.max_tokens)
        return await service.enter(name, plan, seeds=seeds, budget=budget, files=workspace)

    return serve(bench, work, observer, roles=roles, sandbox=sandbox)


def _plan(service: Service, agent: Agent, budget: float | None, parallel: int) -> InSandbox:
    settings = service.settings = withheld(service.settings, agent.model)
    text = brief(service.exam, settings, budget or settings.runs.budget)
    command, plan = launch(agent.scaffold, agent.model, agent.effort, settings, text)
    return InSandbox(command, parallel, plan)


async def _find_program(sandboxes: Sandboxes, settings: Settings, program: str, workspace: Path | None) -> None:
    if workspace and "/" in program and (own := workspace / program.removeprefix("/workspace/")).exists():
        if not os.access(own, os.X_OK):
            raise Refused(f"{own} cannot be run. Give it the right to: chmod +x")
        return
    async with sandboxes.start(Spec(["/bin/sh", "-c", 'command -v "$0"', program], settings.entrant)) as sandbox:
        if await sandbox.wait():
            raise Refused(
                f"The sandbox has no program {one_line(program, 60)}, and nothing can be fetched inside it. Install it "
                "with Moot's recipes/install-agents.sh, and name that environment as `python` in bench.toml."
            )
