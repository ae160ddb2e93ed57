"""No name of the released interface is removed or renamed. New names are allowed."""

import json
from pathlib import Path

import pytest

from in_process import invoke_json
from release_fixture import answer_call
from release_interface import COLLECTORS, SNAPSHOT_PATH
from support import candidate, with_models

SNAPSHOT = json.loads(SNAPSHOT_PATH.read_text())


@pytest.mark.parametrize("group", SNAPSHOT)
def test_no_released_name_is_removed(group, server):
    server.answer = answer_call
    sections = COLLECTORS[group](server)
    assert SNAPSHOT[group].keys() - sections.keys() == set()
    removed_names = {section: set(names) - sections[section] for section, names in SNAPSHOT[group].items()}
    assert {section: names for section, names in removed_names.items() if names} == {}


def test_the_snapshot_has_the_json_keys_of_every_released_command():
    declarations = SNAPSHOT["declarations"]
    commands = {section.removesuffix(" --help") for section, names in declarations.items() if "--json" in names}
    recorded = {section.removesuffix(" --json") for sections in SNAPSHOT.values() for section in sections}
    assert commands - recorded == {"harness schema"}  # its keys are among the declarations


def test_a_candidate_can_use_every_released_name_of_the_models_interface(bench, server):
    code = """
        from moot_schemas.wire import Faulted

        def judge(item, models):
            try:
                models.ask("unbound", "Hello")
            except Faulted as error:
                assert error.fault
            reply = models.ask(
                role="judge", prompt=item["question"] + "\\n" + item["answer"] + "\\n", max_tokens=64, temperature=0.5,
                top_p=0.9, stop=["END"], labels=[], verdicts=["correct", "incorrect"], speaker="Judge", saw=[],
            )
            assert (reply.cut, reply.probabilities, type(reply.call)) == (False, None, int)
            return reply.text.split()[-1]
    """
    [row] = invoke_json("harness grade", with_models(bench, server.model()).root, candidate(Path("a"), code))["rows"]
    assert row["score"] == 1
