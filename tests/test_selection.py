"""The selection rules against a model that is too simple to be wrong."""

import asyncio
import itertools
from contextlib import AsyncExitStack
from dataclasses import fields

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from live import bundle, close, load_run
from moot_harness.runs.service import serving
from moot_schemas.errors import Refused
from moot_schemas.selection import Selection, SelectionEvent, Step, select
from support import BROKEN, CONSTANT, PERFECT, candidate


def test_no_score_is_among_the_selectors_arguments():
    assert [field.name for field in fields(SelectionEvent)] == ["step", "candidate", "at"]


class SelectorMachine(RuleBasedStateMachine):
    """The pure selector, with checks that finish in any order."""

    names = st.sampled_from("abcd")

    def __init__(self):
        super().__init__()
        self.events, self.valid = [], {}
        self.wishes = {"finalized": [], "promoted": [], "final_model": []}

    @rule(name=names, how=st.sampled_from(["finalized", "promoted", "promoted", "final_model"]))
    def choose(self, name, how):
        self.events.append(SelectionEvent(Step(how), name, ""))
        self.wishes[how].insert(0 if how == "promoted" else len(self.wishes[how]), name)

    @rule(name=names)
    def decline(self, name):
        self.events.append(SelectionEvent(Step.DECLINED, name, ""))
        while name in self.wishes["finalized"]:
            self.wishes["finalized"].remove(name)

    @rule(name=names, valid=st.booleans())
    def check(self, name, valid):
        if name not in self.valid:
            self.valid[name] = valid
            self.events.append(SelectionEvent(Step.VALID if valid else Step.INVALID, name, ""))

    @invariant()
    def agrees(self):
        granted = [Selection(name, how) for how, names in self.wishes.items() for name in names if self.valid.get(name)]
        assert select(self.events) == (granted[0] if granted else None)


def test_the_selector_follows_the_model():
    run_state_machine_as_test(SelectorMachine, settings=settings(max_examples=200, stateful_step_count=20))


def test_a_real_run_follows_the_model(bench, tmp_path):
    """Requests, repeats and restarts, on a real ledger with real sandboxes."""
    folders = {
        name: candidate(tmp_path / name, code) for name, code in {"a": PERFECT, "b": CONSTANT, "x": BROKEN}.items()
    }
    numbers = itertools.count()

    class RunMachine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.name = f"run-{next(numbers)}"
            self.run = wait(load_run(service, self.name, tmp_path))
            self.valid, self.promoted, self.finalized, self.sent = {}, None, None, []

        def send(self, request):
            key = str(len(self.sent))
            self.sent.append((key, request, answer(request(self.run, key))))
            return self.sent[-1][2]

        @rule(name=st.sampled_from("abx"), promote=st.booleans())
        def submit(self, name, promote):
            receipt = self.send(lambda run, key: run.submit(key, bundle(folders[name]), promote=promote))
            assert isinstance(receipt, str) == bool(self.finalized)
            if not self.finalized:
                assert receipt["id"] == f"cand-{len(self.valid) + 1:04}"
                self.valid[receipt["id"]] = name != "x"
                self.promoted = receipt["id"] if promote and name != "x" else self.promoted

        @rule(number=st.integers(1, 4))
        def promote(self, number):
            name = f"cand-{number:04}"
            receipt = self.send(lambda run, key: run.promote(key, name))
            if self.finalized or name not in self.valid:
                assert isinstance(receipt, str)
            elif self.valid[name]:
                self.promoted = receipt["id"]

        @precondition(lambda self: len(self.sent) > 3)
        @rule(number=st.none() | st.integers(1, 4))
        def finalize(self, number):
            if number is None:  # otherwise "the promoted one" would depend on which checks have finished
                for name in self.valid:
                    wait(self.run.checks.check_soon(name))
            name = number and f"cand-{number:04}"
            receipt = self.send(lambda run, key: run.finalize(key, name))
            if not self.finalized and self.valid.get(name or self.promoted):
                self.finalized = name or self.promoted
                assert receipt["id"] == self.finalized
                wait(close(self.run))
            else:
                assert isinstance(receipt, str)

        @precondition(lambda self: self.sent)
        @rule(data=st.data())
        def send_again(self, data):
            key, request, first = self.sent[data.draw(st.integers(0, len(self.sent) - 1))]
            assert answer(request(self.run, key)) == first

        @rule()
        def restart(self):
            wait(self.run.checks.stop())
            self.run = wait(load_run(service, self.name, tmp_path))

        def teardown(self):
            chosen = (self.finalized, "finalized") if self.finalized else self.promoted and (self.promoted, "promoted")
            assert wait(close(self.run)) == chosen

    def answer(request):
        try:
            return wait(request)
        except Refused as refusal:
            return str(refusal)

    with asyncio.Runner() as runner:
        wait, stack = runner.run, AsyncExitStack()
        service = wait(stack.enter_async_context(serving(bench)))
        quick = settings(max_examples=30, stateful_step_count=16, suppress_health_check=list(HealthCheck))
        run_state_machine_as_test(RunMachine, settings=quick)
        wait(stack.aclose())
