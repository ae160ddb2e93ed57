"""The floor: the same calls with aiohttp alone, and nothing kept. Usage: bare_loop.py URL CALLS"""

import asyncio
import json
import sys

import aiohttp


async def main(lines):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def work():
            for item in map(json.loads, lines):
                text = item["question"] + item["answer"]
                for _ in range(int(sys.argv[2])):
                    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
                    async with session.post(sys.argv[1] + "/chat/completions", json=body) as response:
                        text += (await response.json())["choices"][0]["message"]["content"]

        await asyncio.gather(*(work() for _ in range(256)))


with open("hidden.jsonl") as file:
    asyncio.run(main(file))
