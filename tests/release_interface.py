"""Lists the names that users and stored data depend on. Each collector returns a set of names for each section."""

import csv
import http.client
import importlib
import inspect
import json
import re
import subprocess
from collections import defaultdict
from contextlib import closing, contextmanager
from operator import attrgetter
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import click
import msgspec

from in_process import PROGRAMS, invoke_command, invoke_json
from moot_harness.bench.folder import Bench
from moot_harness.records.events import Event
from moot_leaderboard.log import read_board
from moot_leaderboard.ranking import standings
from moot_schemas.tasks import TASKS
from release_fixture import FIXTURE_DIRECTORY, extract_benchmark, write_candidate, write_tasks
from support import choices, configure, started, write_jsonl

SNAPSHOT_PATH = FIXTURE_DIRECTORY / "interface.json"
PYTHON_NAMES = {
    "moot_harness.bench.folder": "Bench Bench.at",
    "moot_harness.board.amending": "amend",
    "moot_harness.board.backup": "backup",
    "moot_harness.board.corrections": "invalidate mark_legacy add_legacy",
    "moot_harness.board.disclosing": "disclose retire",
    "moot_harness.board.exporting": "export",
    "moot_harness.board.review": "check",
    "moot_harness.contests.commands": "serve close",
    "moot_harness.contests.inviting": "invite",
    "moot_harness.contests.orders": "revoke extend",
    "moot_harness.exams.build": "build generate",
    "moot_harness.exams.create": "create",
    "moot_harness.runs.agents": "run_agent plan_of",
    "moot_harness.runs.auditing": "audit",
    "moot_harness.runs.background": "open_run close_runs",
    "moot_harness.runs.commands": "run grade regrade resume",
    "moot_harness.runs.replaying": "reproduce",
    "moot_harness.runs.trials": "score_in_public estimate judge transcript",
    "moot_harness.runs.watching": "glance timeline",
    "moot_harness.studies.commands": "protocols audit self_preference Live VerdictFile",
    "moot_harness.studies.design": "Design",
    "moot_harness.studies.panel": "Panel",
    "moot_leaderboard.log": "read_board",
    "moot_leaderboard.ranking": "standings",
    "moot_leaderboard.site.pages": "write_site",
    "moot_leaderboard.verifying": "verify",
    "moot_runner.client": "Client Client.status Client.report Client.transcript Client.submit Client.promote "
    "Client.finalize Client.compute Client.follow Client.cancel Client.fetch Client.close",
    "moot_runner.verdicts": "read_verdict neutralise",
    "moot_schemas.errors": "Refused HarnessFault",
    "moot_schemas.wire": "Faulted",
}
RUN_ACTIONS = "report transcript submit receipt promote finalize compute output cancel close"
ROUTES = [
    *(("GET", path) for path in ("/", "/healthz", "/v1/status", "/v1/public/items.jsonl")),
    *(("POST", f"/v1/{action}") for action in RUN_ACTIONS.split()),
]
SCHEMA_NAMES = ("manifest", "entry", "row", "status", "report", "transcript")


def list_json_keys(value, prefix=""):
    """Yield the path of every key in a JSON value. A label, an id or a digest that is used as a key becomes `*`."""
    if isinstance(value, list):
        for element in value:
            yield from list_json_keys(element, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, child in value.items():
            is_data = prefix.endswith(".labels") or re.fullmatch(r"\w+-\d{4}|sha256:\w+", key)
            path = f"{prefix}.{'*' if is_data else key}"
            yield path
            yield from list_json_keys(child, path)


def list_schema_keys(schema, definitions, prefix=""):
    """Yield the path of every property and enum string in a JSON Schema, whatever its definitions are named."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    properties = schema.get("properties", {})
    if len(tags := properties.get("type", {}).get("enum", ())) == 1:
        prefix += f"<{tags[0]}>"
    yield from (f"{prefix}={value}" for value in schema.get("enum", ()) if isinstance(value, str))
    children = [(prefix, variant) for variant in schema.get("anyOf", ())]
    children += [(f"{prefix}[{index}]", child) for index, child in enumerate(schema.get("prefixItems", ()))]
    children += [(f"{prefix}[]", schema.get("items")), (f"{prefix}.*", schema.get("additionalProperties"))]
    for name, child in properties.items():
        yield f"{prefix}.{name}"
        children.append((f"{prefix}.{name}", child))
    for path, child in children:
        if isinstance(child, dict):
            yield from list_schema_keys(child, definitions, path)


def list_commands(command, name):
    """Yield the name and the click object of `command` and of all its subcommands."""
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for subcommand in command.list_commands(context):
            yield from list_commands(command.get_command(context, subcommand), f"{name} {subcommand}")


def list_parameters(command):
    """Yield a command's options and their choices, and an index for each of its positional arguments."""
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [f"argument {arguments.index(parameter)}"] if is_argument else parameter.opts + parameter.secondary_opts
        yield from names
        yield from (f"{names[0]}={choice}" for choice in getattr(parameter.type, "choices", ()))


def list_python_names(module_name, names):
    """Yield those of `names` that the module defines, and their parameters. A positional one has its index."""
    module = importlib.import_module(module_name)
    for name in names:
        value = attrgetter(name)(module)
        if value.__module__ == module_name:
            yield name
        if inspect.isclass(value) and issubclass(value, Exception):
            continue
        for index, parameter in enumerate(inspect.signature(value).parameters.values()):
            yield f"{name}({parameter.name}=)"
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"{name}({index}: {parameter.name})"


class Recorder:
    """Runs commands, and keeps in `sections` the keys that they print and the purposes of the keys that they derive."""

    def __init__(self):
        self.sections = defaultdict(set)

    def run(self, command, *arguments, **options):
        with self._record_purposes():
            document = invoke_json(command, *arguments, **options)
        self.add_keys(f"{command} --json", document)
        return document

    def add_keys(self, section, document):
        self.sections[section].update(list_json_keys(document))

    def add_files(self, output_directory):
        """Keep the columns of each CSV file and the keys of each JSONL file, in a section named for the file."""
        for path in Path(output_directory).rglob("*.csv"):
            self.sections[str(path)] = read_columns(path)
        for path in Path(output_directory).rglob("*.jsonl"):
            self.add_keys(str(path), [json.loads(line) for line in path.read_text().splitlines()])

    @contextmanager
    def _record_purposes(self):
        derive_key = Bench.key

        def record_purpose(bench, *purpose):
            self.sections["key purposes"].add(re.sub(r"(?<=trial-)\w+|\d+", "N", "/".join(purpose)))
            return derive_key(bench, *purpose)

        with patch.object(Bench, "key", record_purpose):
            yield


def collect_declarations(server):
    sections = {"TASKS": set(TASKS)}
    event_schema = msgspec.json.schema(Event)
    sections["events"] = set(list_schema_keys(event_schema, event_schema["$defs"]))
    for name in SCHEMA_NAMES:
        schema = invoke_json("harness schema", name)
        sections[f"harness schema {name}"] = set(list_schema_keys(schema, schema["$defs"]))
    for program, group in PROGRAMS.items():
        for name, command in list_commands(group, program):
            sections[f"{name} --help"] = set(list_parameters(command))
    for module_name, names in PYTHON_NAMES.items():
        sections[module_name] = set(list_python_names(module_name, names.split()))
    return sections


def collect_board_output(server):
    recorder = Recorder()
    bench = extract_benchmark(Path(), "active", server.url)
    recorder.run("harness resume", bench)
    recorder.run("leaderboard show", bench)
    recorder.run("leaderboard compare", bench, "row-0001", "row-0003")
    recorder.run("leaderboard verify", bench)
    recorder.run("leaderboard site", bench, "--out", "site")
    recorder.run("harness audit", bench)
    recorder.run("harness watch", bench, "run-0007", "--once")
    timelines = recorder.run("harness timeline", bench, "run-0007")["runs"]
    recorder.sections["timeline events"] = {entry["event"] for entry in timelines["run-0007"]}
    standing = standings(read_board(bench))[0]
    attributes = ("rank_range", "row.entrant", "row.score")
    recorder.sections["standing"] = {name for name in attributes if attrgetter(name)(standing)}
    recorder.run("harness transcript", bench, "run-0001", read_first_id(bench / "private/exams/1/hidden.jsonl"))
    recorder.run("harness reproduce", bench, "row-0003")
    recorder.run("harness export", bench, "row-0001", "--out", "exported")
    recorder.run("harness invalidate", bench, "row-0007", "--reason", "A test.")
    recorder.run("harness regrade", bench, "row-0007")
    recorder.run("harness legacy", bench, "row-0003", "--reason", "A test.")
    recorder.run("harness disclose", bench, "row-0006", "--items", 1)
    recorder.run("harness backup", bench, "--out", "backup")
    recorder.run("harness retire", bench, "--yes")
    recorder.run("harness reproduce", bench, "row-9999", expected_status=1)
    recorder.add_files("exported")
    table = invoke_command("leaderboard show", bench, "--format", "csv").stdout
    recorder.sections["leaderboard show --format csv"] = set(next(csv.reader(table.splitlines())))
    recorder.sections["derived keys"] = {Bench.at(bench).key("salt", "1").hex(), str(Bench.at(bench).seed("split"))}
    return recorder.sections


def read_first_id(split_path):
    return json.loads(split_path.read_text().splitlines()[0])["id"]


def collect_exam_output(server):
    recorder = Recorder()
    choices_path = write_jsonl(Path("choices.jsonl"), choices(0, 12))
    recorder.run("harness doctor")
    recorder.run("harness init", "choices", "--task", "choice", "--from", choices_path)
    recorder.run("harness exam generate", "generated", "--tasks", 10)
    recorder.run("harness exam build", "built", "--oracle", "python-tests", "--tasks", write_tasks(Path("tasks.jsonl")))
    bench = extract_settled_benchmark(server)
    item_id = read_first_id(bench / "private/exams/2/hidden.jsonl")
    recorder.run("harness exam check", bench, "--out", "review.csv")
    recorder.sections["review.csv"] = read_columns(Path("review.csv"))
    recorder.run("harness exam amend", bench, "--drop", item_id, "--reason", "A test.")
    recorder.run("harness exam history", bench, item_id)
    return recorder.sections


def extract_settled_benchmark(server):
    """Extract `active`, and give up its pending row, which every later command would otherwise resume."""
    bench = extract_benchmark(Path(), "active", server.url)
    rows = invoke_json("leaderboard show", bench)["rows"]
    [pending_id] = [row["id"] for row in rows if row["status"] == "pending"]
    invoke_command("harness invalidate", bench, pending_id, "--reason", "A test.")
    return bench


def collect_run_output(server):
    recorder = Recorder()
    bench = extract_settled_benchmark(server)
    candidate = write_candidate("newcomer")
    recorder.run("harness grade", bench, candidate)
    recorder.run("harness grade", bench, candidate, "--public-only")
    recorder.run("harness grade", bench, candidate, "--dry-run")
    recorder.run("harness judge", bench, candidate, write_tasks(Path("tasks.jsonl"), 4), "--out", "judged")
    recorder.add_files("judged")
    script = "runner compute --json -- true >compute.json; runner job --json job-0001 >job.json"
    [row] = recorder.run("harness run", bench, "--entrant", "computing", "--", "sh", "-c", script)["rows"]
    invoke_command("harness export", bench, row["id"], "--out", "exported")
    for path in Path("exported").glob("*/workspace/*.json"):
        recorder.add_keys(f"runner {path.stem} --json", json.loads(path.read_text()))
    recorder.run("harness run", bench, "--agent", "codex", "--model", "agent", "--effort", "high", "--dry-run")
    recorder.run("harness open", bench.absolute(), "--entrant", "first")
    recorder.run("runner new", "starter")
    recorder.run("runner submit_candidate", "--model-dir", candidate)
    recorder.run("runner promote_candidate", "cand-0001")
    recorder.run("runner status")
    recorder.run("runner status", "cand-0001")
    recorder.run("runner transcript", "cand-0001", read_first_id(bench / "public/items.jsonl"))
    recorder.run("harness watch", bench, "--once")
    recorder.run("runner finalize_candidate")
    recorder.run("harness open", bench.absolute(), "--entrant", "second")
    recorder.run("harness close", bench, "--yes")
    return recorder.sections


def collect_contest_output(server):
    recorder = Recorder()
    bench = extract_settled_benchmark(server)
    configure(Bench.at(bench), runs={"max_storage": "1 MiB"}, candidate={"max_size": "1 MiB"})
    with started("harness", "serve", bench, "--json", "--port", 0, stderr=subprocess.DEVNULL) as process:
        address = json.loads(process.stdout.readline())
        recorder.add_keys("harness serve --json", address)
        invitation = recorder.run("harness invite", bench, "--entrant", "team-c")
        recorder.run("harness invite", bench, "--entrant", "team-d", "--out", "tokens.csv")
        recorder.sections["tokens.csv"] = read_columns(Path("tokens.csv"))
        with patch.dict("os.environ", RUNNER_URL=address["url"], RUNNER_TOKEN=invitation["token"]):
            recorder.run("runner fetch", "fetched")
        for method, path in ROUTES:
            status, body = send_request(address["url"], method, path, invitation["token"])
            if status not in (404, 405):
                recorder.sections["routes"].add(f"{method} {path}")
            if path == "/healthz":
                recorder.add_keys(path, json.loads(body))
        recorder.run("harness extend", bench, "--by", "1m", "--reason", "A test.")
        recorder.run("harness revoke", bench, invitation["run"], "--reissue")
    return recorder.sections


def send_request(url, method, path, token):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, b"{}" if method == "POST" else None, {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        return response.status, response.read()


def read_columns(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return set(next(csv.reader(file), ()))


def collect_study_output(server):
    recorder = Recorder()
    bench = extract_settled_benchmark(server)
    recorder.run("harness study protocols", bench, "--given-answers", "--limit", 4, "--dry-run")
    recorder.run("harness study protocols", bench, "--given-answers", "--limit", 4, "--other-judge", "debater")
    recorder.run("harness study audit", bench, "--given-answers", "--limit", 4)
    item_id = read_first_id(Path("study-protocols/verdicts.jsonl"))
    recorder.run("harness study transcript", "study-protocols", item_id, "--candidate", "debate")

    server.answer = lambda call: "VERDICT: A" if "VERDICT" in call.prompt else f"{len(call.body['model'])} pears."
    with Path("panel.toml").open("w") as panel:
        for name in ("qwen-7b", "qwen-72b-chat", "llama-8b", "phi-4b"):
            panel.write(f'[models.{name}]\nprovider = "openai"\nmodel = "{name}"\nbase_url = "{server.url}"\n')
    questions = [{"question_id": number, "question": f"Name fruit {number}."} for number in range(3)]
    questions_path = write_jsonl(Path("questions.jsonl"), questions)
    recorder.run("harness study self-preference", "--panel", "panel.toml", "--questions", questions_path)
    for study in ("protocols", "audit", "self-preference"):
        recorder.add_files(f"study-{study}")
    return recorder.sections


def collect_demo_output(server):
    recorder = Recorder()
    recorder.run("harness demo")
    return recorder.sections


COLLECTORS = {
    "declarations": collect_declarations,
    "board": collect_board_output,
    "exams": collect_exam_output,
    "runs": collect_run_output,
    "contest": collect_contest_output,
    "studies": collect_study_output,
    "demo": collect_demo_output,
}
