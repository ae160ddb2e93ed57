"""A fault is recorded as a fault, and the operator hears of it."""

import json
import os
import subprocess
from pathlib import Path

from aiohttp import web

from standin import competent, error
from support import (
    SCRIPTS,
    argv,
    call,
    candidate,
    document,
    grade_candidate,
    make_bench,
    protocol,
    refusal,
    rows,
    small_bench,
    stored,
    sums,
    with_models,
    write_jsonl,
)


def make_moods(start, count):
    labels = ("none", "angry")
    return [{"question": f"Mood {n}?", "answer": "text", "label": labels[n % 2]} for n in range(start, start + count)]


def test_returning_none_is_not_the_class_named_none(tmp_path):
    bench = make_bench(tmp_path, make_moods(0, 6), make_moods(100, 2), "classify")
    [run] = grade_candidate(bench, candidate(tmp_path / "silent", "def judge(item): pass"))["runs"]
    assert run["faults"] == {"unreadable": 6}


def test_an_option_that_the_item_lacks_is_unreadable(tmp_path):
    bench = small_bench(tmp_path, "choice")
    [run] = grade_candidate(bench, candidate(tmp_path / "fourth", "def judge(item): return 3"))["runs"]
    assert run["faults"] == {"unreadable": 4}


def test_no_row_opens_if_the_provider_rejects_every_real_call(bench, server):
    server.answer = lambda request: error(400, "This deployment takes no judging prompts")
    with_models(bench, server.model())
    message = refusal("harness", "grade", bench, protocol("prompt", "answer-only"))
    assert "This deployment takes no judging prompts" in message
    assert rows(bench) == []


def test_no_row_opens_if_code_hides_the_rejection_of_every_call(bench, server, tmp_path):
    server.answer = lambda request: error(400, "No such parameter")
    code = """
        async def judge(item, models):
            try:
                await models.ask("judge", item["question"])
            finally:
                return "correct"
    """
    directory = candidate(tmp_path / "guesses", code)
    assert "No such parameter" in refusal("harness", "grade", with_models(bench, server.model()), directory)


def test_one_rejected_public_item_does_not_keep_a_row_from_opening(bench, server):
    first_question = stored(bench, "public")[0]["question"]
    server.answer = lambda request: error(400) if first_question in request.prompt else competent(request)
    row = grade_candidate(with_models(bench, server.model()), protocol("prompt", "answer-only"))
    assert row["score"] == 1


def test_the_calls_tried_before_a_row_opens_are_not_paid_twice(bench, server):
    grade_candidate(with_models(bench, server.model()), protocol("prompt", "answer-only"))
    assert len(server.calls) == len(stored(bench))


def test_judging_fails_with_the_traceback_if_every_item_crashes(bench, tmp_path):
    directory = candidate(tmp_path / "crashes", "def judge(item): return 1 / 0")
    command = argv("harness", "judge", bench, directory, write_jsonl(tmp_path / "new.jsonl", sums(500, 3)))
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr


def test_judging_keeps_small_notes_and_reports_dropped_ones(bench, tmp_path):
    code = "def judge(item): return {'verdict': 'correct', 'reasoning': 'x' * 3000, 'confidence': 0.9}"
    items = write_jsonl(tmp_path / "new.jsonl", sums(500, 1))
    result = call("harness", "judge", bench, candidate(tmp_path / "wordy", code), items, "--out", "judged")
    verdict = json.loads(Path("judged/verdicts.jsonl").read_text())
    assert verdict["confidence"] == 0.9
    assert verdict["dropped"].endswith("reasoning")
    assert "were dropped" in result.stderr


def test_a_transcript_needs_no_sandbox(bench, tmp_path):
    grade_candidate(bench, candidate(tmp_path / "judge"))
    environment = {"PATH": str(SCRIPTS), "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    transcript = document("harness", "transcript", bench, "row-0001", env=os.environ | environment)
    assert transcript["cases"][0]["verdict"] == transcript["label"]


def test_an_item_whose_call_keeps_failing_is_named_even_if_it_is_tried_first(bench, server):
    bad_item = stored(bench, "public")[0]
    server.answer = lambda request: error(500) if bad_item["question"] in request.prompt else "VERDICT: correct"
    with_models(bench, server.model(retries=0))
    result = call("harness", "grade", bench, protocol("prompt", "answer-only"))
    assert f"has the fault `provider_error` on 1 item: {bad_item['id']}." in result.stderr
    assert rows(bench)[0]["status"] == "official"


def test_judging_finishes_and_names_an_item_that_a_filter_blocks(bench, server, tmp_path):
    blocked = web.json_response({"choices": [{"finish_reason": "content_filter: SAFETY"}]})
    server.answer = lambda request: blocked if "501" in request.prompt else competent(request)
    items = write_jsonl(tmp_path / "new.jsonl", [item | {"id": f"new-{n}"} for n, item in enumerate(sums(500, 3))])
    result = call("harness", "judge", with_models(bench, server.model()), protocol("prompt", "answer-only"), items)
    assert "has the fault `refused` on 1 item: new-1." in result.stderr


def test_no_row_opens_if_calls_are_rejected_and_the_first_item_makes_none(bench, server, tmp_path):
    server.answer = lambda request: error(400, "No such parameter")
    code = f"""
        def judge(item, models):
            if item["question"] != {stored(bench, "public")[0]["question"]!r}:
                models.ask("judge", item["question"])
            return "correct"
    """
    directory = candidate(tmp_path / "selective", code)
    assert "No such parameter" in refusal("harness", "grade", with_models(bench, server.model()), directory)
