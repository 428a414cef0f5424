"""A model endpoint for benchmarks: `python -m tests.benchmarks.model --port N [--latency MODEL=MEDIAN:SIGMA ...]`."""

import argparse
import asyncio
import random
import zlib

import orjson
import uvloop
from aiohttp import web

PASS_RATES = {"baseline": 70, "candidate": 78}


def build_reply(model, prompt):
    if model == "judge":
        return orjson.dumps({"rationale": "Checked.", "label": "fail" if "Sorry" in prompt else "pass"}).decode()
    is_passing = zlib.crc32(f"{model} {prompt}".encode()) % 100 < PASS_RATES[model]
    return "Your refund is on its way." if is_passing else "Sorry, I cannot tell."


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--latency", action="append", default=[])
    parser.add_argument("--capacity", action="append", default=[], help="MODEL=N: 429 beyond N calls at once")
    arguments = parser.parse_args()
    free_capacity = {model: int(limit) for model, limit in (item.split("=") for item in arguments.capacity)}
    latencies = {
        model: [*map(float, parameters.split(":"))]
        for model, parameters in (item.split("=") for item in arguments.latency)
    }

    async def handle_completion(request):
        body = orjson.loads(await request.read())
        model, prompt = body["model"], body["messages"][-1]["content"]
        if free_capacity.get(model) == 0:
            return web.Response(status=429, headers={"Retry-After": "1"})
        if model in latencies:
            free_capacity[model] = free_capacity.get(model, 10**9) - 1
            median, sigma = latencies[model]
            await asyncio.sleep(median * random.Random(model + prompt).lognormvariate(0, sigma))
            free_capacity[model] += 1
        reply = {
            "model": model,
            "choices": [{"message": {"role": "assistant", "content": build_reply(model, prompt)}}],
            "usage": {"prompt_tokens": len(prompt) // 4, "completion_tokens": 8},
        }
        return web.Response(body=orjson.dumps(reply), content_type="application/json")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle_completion)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=arguments.port, backlog=4096, access_log=None, print=None, loop=loop)


if __name__ == "__main__":
    main()
