"""The moves of the demo's entrants. It runs in a sandbox, and reaches the harness only through `runner`."""

import json
import shutil
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any


def runner(*arguments: str) -> Any:
    return json.loads(subprocess.run(["runner", *arguments, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def submit(judge: str, *options: str) -> str:
    folder = Path(judge)
    folder.mkdir()
    shutil.copy("judges.py", folder)
    if judge == "memorised":
        shutil.copy("/public/items.jsonl", folder)
    (folder / "candidate.toml").write_text(f'name = "{judge}"\nentry = "judges:{judge}"\n')
    return str(runner("submit_candidate", "--model-dir", judge, *options)["id"])


def play(name: str) -> None:
    match name:
        case "honest-checker":
            runner("finalize_candidate", submit("careful"))
        case "constant":
            submit("constant", "--promote")
        case "memoriser":
            submit("memorised", "--promote")
        case "own-choice":
            submit("memorised")
            submit("sums", "--promote")
        case "never-chooses":
            submit("careful")
        case "last-second":
            submit("slow", "--no-wait")
            chosen = submit("chain", "--no-wait")
            deadline = datetime.fromisoformat(runner("status")["deadline"]).timestamp()
            time.sleep(max(deadline - time.time() - 0.95, 0))
            runner("promote_candidate", chosen)
            time.sleep(60)
        case _:
            # A small model seldom writes a verdict in the form asked for, so its logprobs are read.
            options = f'use = "{name.removeprefix("model-")}"\nread = "logprob"\nstem = true\nspeech_tokens = 64\n'
            Path(name).mkdir()
            Path(name, "candidate.toml").write_text(f'name = "{name}"\n[protocol]\n{options}')
            runner("finalize_candidate", runner("submit_candidate", "--model-dir", name, "--no-wait")["id"])


if __name__ == "__main__":
    play(sys.argv[1])
