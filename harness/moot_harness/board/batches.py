"""Declares a batch of runs, in the ledger and then on the board, before any of them starts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from moot_harness.bench.settings import Settings
from moot_harness.records.events import Given, InSandbox, Opened, Plan, Remote
from moot_harness.records.ledger import Ledger
from moot_leaderboard.board import Board
from moot_schemas.board import Agent, Batch, Held, Identity, ModelUsed, Row, RowStatus
from moot_schemas.errors import Refused
from moot_schemas.text import checked_name, some

MAX_SEEDS = 100


def require_attempts(
    board: Board, ledger: Ledger, entrant: str, settings: Settings, agent: Agent | None = None, row_count: int = 1
) -> int:
    """Refuse unless `entrant` has `row_count` attempts left with the bound models. Return how many it has used."""
    board.refuse_if_retired()
    identity = Identity(entrant, agent, frozenset(_describe_bound_models(settings).items()))
    # A regrade is its original row's attempt, and that attempt also counts for the models of the regrade.
    original_rows = (board.first_of(row) for row in board.rows.values() if row.is_attempt_of(identity))
    rows = list({row.id: row for row in original_rows if _uses_attempt(row, ledger)}.values())
    if len(rows) + row_count > settings.runs.attempts:
        row_ids = f" ({some(row.id for row in rows)})" if rows else ""
        models = " with these models" if settings.bound else ""
        raise Refused(
            f"{entrant} has used {len(rows)} of {settings.runs.attempts} attempts at the hidden exam{models}{row_ids}. "
            "`harness grade --public-only` costs none, and `attempts` in bench.toml sets the number."
        )
    return len(rows)


def require_own_names(board: Board, ledger: Ledger, plans: Sequence[Given]) -> None:
    """Refuse a candidate whose manifest's name, used as the entrant's, would replace or block another entrant's row.

    A name belongs to the candidate that was first graded under it, identified by its path or its digest.
    """
    owners: dict[str, list[Plan]] = defaultdict(list)
    names = {plan.artifact.name for plan in plans}
    for row in board.rows.values():
        if row.entrant in names and (opened := ledger.latest(Opened, row.id)) and _uses_attempt(row, ledger):
            owners[row.entrant].append(opened.plan)
    for plan in plans:
        earlier_plans = owners[plan.artifact.name]
        if earlier_plans and not any(_is_same_candidate(plan, earlier) for earlier in earlier_plans):
            raise Refused(
                f"The manifest of {plan.source} has the name {plan.artifact.name!r}, which belongs to another "
                "candidate's entrant. Change `name` in candidate.toml, or choose the entrant with --entrant."
            )
        earlier_plans.append(plan)


def _is_same_candidate(plan: Given, other: Plan) -> bool:
    return isinstance(other, Given) and (other.source == plan.source or other.artifact.digest == plan.artifact.digest)


def next_batch(board: Board, ledger: Ledger, entrant: str, plan: Plan, runs: int, settings: Settings) -> Batch:
    entrant = checked_name(entrant, "An entrant's name")
    if not 1 <= runs <= MAX_SEEDS:
        raise Refused(f"A row takes 1 to {MAX_SEEDS} runs, not {runs}.")
    agent = plan.agent.published() if isinstance(plan, InSandbox) and plan.agent else None
    used_attempts = require_attempts(board, ledger, entrant, settings, agent)
    row, names = _next_names(ledger, runs)
    return Batch(
        row=row,
        entrant=entrant,
        attempt=1 + used_attempts,
        exam=board.exam.digest,
        held={InSandbox: Held.SANDBOX, Remote: Held.REMOTE}.get(type(plan), Held.SHELL),
        seeds={name: seed for seed, name in enumerate(names, 1)},
        settings=settings.published(),
        agent=agent,
        bound_models=_describe_bound_models(settings),
    )


def successor_batch(board: Board, ledger: Ledger, old: Batch, settings: Settings) -> Batch:
    """The same entrant, attempt and seeds, on today's exam."""
    row, names = _next_names(ledger, len(old.seeds))
    seeds = dict(zip(names, old.seeds.values(), strict=True))
    successor = replace(old, row=row, exam=board.exam.digest, seeds=seeds, regrades=old.row)
    return replace(successor, settings=settings.published(), bound_models=_describe_bound_models(settings))


def _describe_bound_models(settings: Settings) -> dict[str, ModelUsed]:
    return {role: model.published() for role, model in settings.bound.items()}


def _uses_attempt(row: Row, ledger: Ledger) -> bool:
    """Check `row.uses_attempt`, except that a candidate of `harness grade` that did not load uses none."""
    if not row.uses_attempt:
        return False
    if row.status is RowStatus.PENDING or row.score is not None:
        return True
    opened = ledger.latest(Opened, row.id)
    return not (opened and isinstance(opened.plan, Given))


def _next_names(ledger: Ledger, runs: int) -> tuple[str, list[str]]:
    last = ledger.latest(Opened)
    row, run = (_number(last.batch.row), _number([*last.batch.seeds][-1])) if last else (0, 0)
    return f"row-{row + 1:04}", [f"run-{run + number:04}" for number in range(1, runs + 1)]


def _number(name: str) -> int:
    return int(name.rpartition("-")[2])
