"""A stand-in model that has an agent run shell commands, one after another, in any of the three APIs."""

import json

from aiohttp import web


def streamed(*events, end=""):
    lines = (f"event: {e['type']}\n" if "type" in e else "" for e in events)
    text = "".join(f"{line}data: {json.dumps(event)}\n\n" for line, event in zip(lines, events, strict=True))
    return web.Response(text=text + end, content_type="text/event-stream")


def chat(body, step, command):
    message = {"role": "assistant", "content": "Next." if command else "Done."}
    if command:
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        message["tool_calls"] = [{"index": 0, "id": f"call_{step}", "type": "function", "function": function}]
    head, finish = {"id": f"c{step}", "created": 1, "model": "served"}, "tool_calls" if command else "stop"
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    if not body.get("stream"):
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return web.json_response({**head, "object": "chat.completion", "choices": choices, "usage": usage})
    chunks = [
        {"choices": [{"index": 0, "delta": message}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
    ]
    chunks += [{"choices": [], "usage": usage}] * bool(body.get("stream_options", {}).get("include_usage"))
    return streamed(*({**head, "object": "chat.completion.chunk", **each} for each in chunks), end="data: [DONE]\n\n")


def responses(body, step, command):
    call = {"name": "exec_command", "arguments": json.dumps({"cmd": command, "yield_time_ms": 30_000})}
    if any(tool.get("name") == "bash" for tool in body.get("tools", ())):
        call = {"name": "bash", "arguments": json.dumps({"command": command})}
    item = {"type": "function_call", "call_id": f"call_{step}", **call}
    if not command:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    whole = {"id": f"r{step}", "model": "served", "status": "completed", "output": [item], "usage": usage}
    if not body.get("stream"):
        return web.json_response(whole)
    return streamed(
        {"type": "response.created", "response": {"id": whole["id"]}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    )


def messages(body, step, command):
    block, delta = {"type": "text", "text": "Done."}, {"type": "text_delta", "text": "Done."}
    if command:
        [name] = [tool["name"] for tool in body["tools"] if tool["name"].lower() == "bash"]
        block = {"type": "tool_use", "id": f"toolu_{step}", "name": name, "input": {"command": command}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    end = {"stop_reason": "tool_use" if command else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 30, "cache_read_input_tokens": 70, "output_tokens": 10}
    whole = {"id": f"m{step}", "type": "message", "role": "assistant", "model": "served", "usage": usage}
    if not body.get("stream"):
        return web.json_response({**whole, **end, "content": [block]})
    return streamed(
        {"type": "message_start", "message": {**whole, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": block | ({"input": {}} if command else {"text": ""}),
        },
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    )


def playing(*moves):
    def answer(call):
        said = json.dumps(call.body.get("messages", call.body.get("input")))
        step = sum(map(said.count, ('"role": "tool"', '"type": "function_call_output"', '"type": "tool_result"')))
        write = {"completions": chat, "responses": responses, "messages": messages}[
            call.request.path.rpartition("/")[2]
        ]
        return write(call.body, step, moves[step] if step < len(moves) else None)

    return answer
