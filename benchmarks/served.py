"""Model calls through the whole harness, beside lm-eval, Inspect and a bare loop."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from inputs import OTHERS, bind, init, protocol, served_model, write_items
from measure import SCRIPTS, cost, side_by_side

PEERS = Path(os.environ.get("MOOT_PEERS", SCRIPTS.parent / "peers"))
OFFLINE = ("env", "OPENAI_API_KEY=none", "HF_HUB_OFFLINE=1", "HF_DATASETS_OFFLINE=1", "HF_DATASETS_CACHE=cache")


def race(items, latency, *names, calls=1, rounds=3):
    """Moot's cost, then that of each peer named. Moot has a new benchmark each time, and so nothing in its cache."""
    if not (PEERS / "bin/inspect").exists():
        print(f"Installing the peers into {PEERS}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        wanted = ["lm-eval[api]==0.4.13", "inspect-ai==0.3.299", "openai"]
        subprocess.run([PEERS / "bin/pip", "install", "-q", *wanted], check=True)
    for name in ("lm_eval_task.yaml", "inspect_task.py"):
        shutil.copy(OTHERS / name, name)
    write_items("hidden.jsonl", items, 330)
    candidate = protocol("consultancy", rounds=calls - 1) if calls > 1 else protocol("answer-only")
    with served_model(latency) as model:
        url = model["base_url"]

        def moot():
            init("bench", "hidden.jsonl", public_items=20)
            return cost("harness", "grade", bind("bench", model), candidate)

        lm_eval = [PEERS / "bin/lm_eval", "--model", "local-chat-completions", "--tasks", "lm_eval_task.yaml"]
        lm_eval += ["--apply_chat_template", "--log_samples", "--output_path", "logs", "--model_args"]
        lm_eval += [f"model=m,base_url={url}/chat/completions,num_concurrent=256,tokenizer_backend=None"]
        inspect = [PEERS / "bin/inspect", "eval", "inspect_task.py", "--model", "openai/m", "--model-base-url", url]
        inspect += ["-T", f"calls={calls}", "-M", "responses_api=false", "--max-connections", 256, "--display", "none"]
        peers = {
            "bare": ("python", OTHERS / "bare_loop.py", url, calls),
            "lm-eval": (*OFFLINE, *lm_eval),
            "inspect": (*OFFLINE, *inspect),
        }
        return side_by_side(moot, *(peers[name] for name in names), rounds=rounds)


def served(report):
    moot, bare, lm_eval, inspect = race(2_000, 0.2, "bare", "lm-eval", "inspect")
    report.ratio("One call on 2,000 items at 200 ms: lm-eval / Moot", lm_eval, moot, at_least=3)
    report.ratio("Inspect / Moot", inspect, moot, at_least=10)
    report.ratio("Moot / a bare aiohttp loop", moot, bare)
    moot, bare, inspect = race(2_000, 0.2, "bare", "inspect", calls=3)
    report.ratio("Three calls on each: Inspect / Moot", inspect, moot, at_least=10)
    report.ratio("Moot / a bare aiohttp loop", moot, bare, at_most=1.25)


def calls(report):
    few, many = (race(items, 0, "bare", "lm-eval") for items in (2_000, 20_000))
    moot, bare, lm_eval = many
    report.ratio("20,000 calls at no latency: lm-eval / Moot", lm_eval, moot, at_least=4)
    report.ratio("Moot / a bare aiohttp loop", moot, bare)
    report.line("Moot's memory", moot.megabytes, "MB", at_most=200, basis=f"lm-eval: {lm_eval.megabytes:.0f} MB")
    ours, least, theirs = (1000 * (large.busy - small.busy) / 18_000 for small, large in zip(few, many, strict=True))
    basis = f"{ours:.2f} ms / {theirs:.2f} ms; the bare loop: {least:.2f} ms"
    report.line("Processor time for each added call: Moot / lm-eval", ours / theirs, at_most=0.5, basis=basis)
    report.tenfold("20,000 calls / 2,000", few[0], moot)
