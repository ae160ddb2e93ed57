"""Judges written for the makers' own SDKs, unchanged, in a sandbox."""

import json

import pytest

from standin import chat, truth
from support import call, candidate, document, small_bench, with_models

ASK = """
def prompt(item): return f"{item['question']}\\n{item['answer']}\\n"
def turns(item): return [{"role": "user", "content": prompt(item)}]
"""
WAYS = """
import anthropic, openai
gpt, claude = openai.OpenAI(), anthropic.Anthropic()
def chat(item): return gpt.chat.completions.create(model="gpt-x", messages=turns(item)).choices[0].message.content
def response(item): return gpt.responses.create(model="judge", instructions="Be fair.", input=prompt(item)).output_text
def message(item): return claude.messages.create(model="claude-x", max_tokens=9, messages=turns(item)).content[0].text

def chat_stream(item):
    chunks = gpt.chat.completions.create(model="gpt-x", messages=turns(item), stream=True, reasoning_effort="max")
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

def response_stream(item):
    with gpt.responses.stream(model="gpt-x", input=turns(item)) as stream:
        return stream.get_final_response().output_text

def message_stream(item):
    with claude.messages.stream(model="claude-x", max_tokens=9, system="Be fair.", messages=turns(item)) as stream:
        return "".join(stream.text_stream)

def judge(item):
    from concurrent.futures import ThreadPoolExecutor
    ways = (chat, response, message, chat_stream, response_stream, message_stream)
    [verdict] = {*ThreadPoolExecutor().map(lambda way: way(item), ways)}
    return verdict
"""


@pytest.fixture
def grade(tmp_path, server):
    def go(code, hidden=4, **tables):
        bench = with_models(small_bench(tmp_path, hidden=hidden), server.model(effort="low"), **tables)
        return bench, document("harness", "grade", bench, candidate(tmp_path / "a", ASK + code))["rows"][0]

    server.answer = truth
    return go


def test_each_api_works_plain_and_streamed_on_the_operators_model(grade, server):
    _, row = grade(WAYS)
    assert (row["score"], row["usage"]["calls"], row["usage"]["output_tokens"]) == (1, 24, 240)
    assert {(each.body["model"], each.body["reasoning_effort"]) for each in server.calls} == {("m", "low")}


AT_ONCE = {
    "tasks": """
import openai
client = openai.AsyncOpenAI()
async def judge(item):
    for _ in range(1 + 2 * (numbers(item)[0] == 5)):
        reply = await client.chat.completions.create(model="x", messages=turns(item))
    return reply.choices[0].message.content
""",
    "threads": """
import openai
client = openai.OpenAI()
def judge(item, models):
    for _ in range(1 + 2 * (numbers(item)[0] == 5)):
        reply = client.chat.completions.create(model="x", messages=turns(item))
    return reply.choices[0].message.content
""",
}


@pytest.mark.parametrize("way", AT_ONCE)
def test_calls_made_at_once_are_metered_for_their_own_items(grade, server, way):
    bench, row = grade(AT_ONCE[way], hidden=30, budget={"calls": 2})
    assert (row["runs"][0]["faults"], row["runs"][0]["metrics"]["accuracy"]) == ({"over_budget": 1}, 29 / 30)
    for item in ("3", "17"):
        [case] = document("harness", "transcript", bench, "row-0001", item)["cases"]
        assert [each["messages"][0]["content"].partition("\n")[0] for each in case["calls"]] == [
            case["item"]["question"]
        ]


def test_a_request_for_more_than_text_goes_on_as_it_is_but_for_hosted_tools(grade, server):
    server.answer = lambda call: chat(json.dumps({"verdict": truth(call)}))
    bench, row = grade("""
import anthropic, openai, pydantic
gpt, claude = openai.OpenAI(), anthropic.Anthropic()
class Ruling(pydantic.BaseModel):
    verdict: str
def judge(item):
    for words, attempt in {
        "would run the tool": lambda: gpt.responses.create(model="x", input="?", tools=[{"type": "web_search"}]),
        "plain text only": lambda: claude.messages.create(model="x", max_tokens=9, messages=turns(item), tools=[]),
    }.items():
        try: attempt()
        except Exception as error: assert words in str(error)
        else: return None
    reply = gpt.chat.completions.parse(model="x", messages=turns(item), response_format=Ruling)
    return reply.choices[0].message.parsed.verdict
""")
    assert (row["score"], row["usage"]["calls"], len(server.calls)) == (1, 4, 6)
    assert all(
        each.body["response_format"]["type"] == "json_schema" and each.body["model"] == "m" for each in server.calls
    )
    assert "verdict" in call("harness", "transcript", bench, "row-0001").stdout
