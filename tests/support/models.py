"""A loopback server that mocks users' pipelines and model providers. Each test scripts its own models."""

import asyncio
import inspect
import json
import threading
import time
import uuid
from dataclasses import dataclass, field

from aiohttp import web

ONE_CENT_PER_CALL = {"prices": {"scripted": {"input": 1000, "output": 0}}}


@dataclass(eq=False)
class Call:
    body: dict
    headers: dict
    path: str
    received_at: float = field(default_factory=time.monotonic)

    @property
    def question(self):
        return self.body["messages"][-1]["content"]


class MockModel:
    """`answer(call)` returns text, a chat message, or an HTTP response. It may be async."""

    def __init__(self, url, name, answer, usage):
        self.url, self.name, self.answer, self.usage = url, name, answer, usage
        self.calls = []
        self.in_flight = self.peak_in_flight = 0
        self.can_respond = threading.Event()
        """Calls block while this event is cleared."""
        self.can_respond.set()

    def build_endpoint(self, **settings):
        return {"openai": {"base_url": self.url, "model": self.name, **settings}}

    def build_side(self, version=None, **settings):
        return {"pipeline": "support", "version": version, **self.build_endpoint(**settings)}

    async def serve(self, request):
        call = Call(await request.json(), dict(request.headers), request.raw_path.split("/", 2)[2])
        self.calls.append(call)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            while not self.can_respond.is_set():
                await asyncio.sleep(0.01)
            answer = self.answer(call)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            self.in_flight -= 1
        if isinstance(answer, web.StreamResponse):
            return answer
        message = {"role": "assistant", "content": answer} if isinstance(answer, str) else answer
        return web.json_response({"model": self.name, "choices": [{"message": message}], "usage": self.usage})


class ModelServer:
    def __init__(self):
        self._models = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{model}/{rest:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._run_in_loop(self._runner.setup())
        self._run_in_loop(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start())

    def _run_in_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _serve(self, request):
        return await self._models[request.match_info["model"]].serve(request)

    def add(self, answer="Hello.", name="scripted", usage=(10, 5)):
        model_id = uuid.uuid4().hex
        if isinstance(usage, tuple):
            usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
        url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/{model_id}/v1"
        self._models[model_id] = MockModel(url, name, answer if callable(answer) else lambda call: answer, usage)
        return self._models[model_id]

    json = staticmethod(web.json_response)

    def close(self):
        self._run_in_loop(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _shut_down(self):
        await self._runner.cleanup()
        # aiohttp does not cancel a handler whose client disconnected, and one blocked on `can_respond` never ends.
        pending_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in pending_tasks:
            task.cancel()
        await asyncio.gather(*pending_tasks, return_exceptions=True)


def build_event_stream(*chunks):
    text = "".join(f"event: e\r\ndata: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks)
    return web.Response(text=f": hello\n\n{text}", content_type="text/event-stream")


def build_error_response(status, message="no", **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)
