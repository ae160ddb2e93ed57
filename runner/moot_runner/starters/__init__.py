"""Working candidates to start from, one for each task."""

import json
from pathlib import Path

from moot_runner.protocols.spec import BUILTIN, builtins
from moot_schemas.errors import Refused
from moot_schemas.manifest import MANIFEST
from moot_schemas.tasks import TASKS
from moot_schemas.text import checked_name

_TEXT_ENTRIES = {"completion": "complete", "compression": "predict"}


def write_starter(folder: Path, task: str, protocol: str | None = None) -> Path:
    """Returns the file to edit."""
    if task not in TASKS:
        raise Refused(f"There is no task {task!r}. The tasks are {', '.join(TASKS)}.")
    if protocol is not None and protocol not in builtins():
        raise Refused(f"There is no built-in protocol {protocol!r}. They are {', '.join(builtins())}.")
    if folder.exists() and any(folder.iterdir()):
        raise Refused(f"{folder} already holds files. Choose another name.")
    name = json.dumps(checked_name(folder.resolve().name, "The folder's name"), ensure_ascii=False)
    here = Path(__file__).parent
    if protocol:
        source, target, start = BUILTIN / f"{protocol}.toml", "protocol.toml", '\n[protocol]\nuse = "protocol.toml"'
    elif task in _TEXT_ENTRIES:
        source, target, start = (
            here / "text.py",
            "model.py",
            f'entry = "model:{_TEXT_ENTRIES[task]}"  # module:function',
        )
    else:
        source, target, start = here / f"{task}.py", "judge.py", 'entry = "judge:judge"  # module:function'
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text(f"name = {name}\n{start}\n", "utf-8")
    (folder / target).write_bytes(source.read_bytes())
    return folder / target
