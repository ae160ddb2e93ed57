"""The harness's own calls to a role, through the same gateway as a candidate's."""

import secrets
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path

from moot_harness.bench.settings import Settings
from moot_harness.models.gateway import Account, Gateway, Tab
from moot_harness.progress import Progress
from moot_harness.together import blocking, together
from moot_runner.models import Models, Reply
from moot_schemas.errors import Refused
from moot_schemas.wire import Faulted

AT_ONCE = 512
PROPOSER, REVIEWER = "proposer", "reviewer"
# A command runs as one asyncio task, whose context ends with it.
_command_id = ContextVar[str | None]("command_id", default=None)


def get_command_id() -> str:
    """Return the name under which the running command's own calls share one `run_tokens` and `run_cost`."""
    command_id = _command_id.get() or f"command-{secrets.token_hex(8)}"
    _command_id.set(command_id)
    return command_id


def get_sitting_name(settings: Settings, role: str) -> str:
    """Return the sitting in which `ask_each` records the running command's calls to the model of `role`."""
    return f"{get_command_id()}/{settings.roles.get(role, role)}"


def require_role(settings: Settings, role: str, where: Path) -> None:
    if role not in settings.offering(role).bound:
        raise Refused(f"No model is bound to the role `{role}`. Write a [models.{role}] table in {where}.")


async def ask_each(
    gateway: Gateway,
    settings: Settings,
    role: str,
    prompts: Sequence[str],
    progress: Progress,
    temperature: float | None = None,
    what: str | None = None,
) -> list[Reply | Faulted]:
    """A prompt that is repeated gets a reply of its own each time. A call that is on record is not paid for again."""
    settings = settings.offering(role)
    replies, what = dict[int, Reply | Faulted](), what or f"The {role}"
    sitting = get_sitting_name(settings, role)
    repeats: dict[str, int] = {}
    waiting = enumerate(prompts)

    async def work(account: Account) -> None:
        for number, prompt in waiting:
            repeats[prompt] = repeats.get(prompt, 0) + 1
            tab = Tab(account, sitting, "harness", number, str(repeats[prompt]).encode())
            try:
                replies[number] = await Models(tab.ask).ask(role, prompt, temperature=temperature)
            except Faulted as fault:
                replies[number] = fault
            progress(what, len(replies), len(prompts))

    if prompts:
        await gateway.probe(settings, [role])
        account = Account(gateway, settings, get_command_id(), seed=1)
        await together(*(work(account) for _ in range(AT_ONCE)))
    return [replies[number] for number in range(len(prompts))]


def ask_reviewer(
    private_directory: Path, settings: Settings, prompts: Sequence[str], progress: Progress
) -> list[Reply | Faulted]:
    """Open a gateway on `private_directory`, and block until the reviewer has replied to each of `prompts`."""

    async def ask_all() -> list[Reply | Faulted]:
        async with Gateway(private_directory) as gateway:
            return await ask_each(gateway, settings, REVIEWER, prompts, progress)

    return blocking(ask_all())
