"""The demo: two scripted versions of a shop's support agent, behind an OpenAI-compatible endpoint."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rematch.config.experiment_file import ExperimentFile
from rematch.demo.agent import reply

DIRECTORY = Path(__file__).parent


class _ChatCompletionHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        question = request["messages"][-1]["content"]
        answer = reply(request["model"], question)
        time.sleep(0.2 + 0.03 * len(answer.split()))  # As with a model, latency grows with the output.
        usage = {"prompt_tokens": len(question.split()), "completion_tokens": len(answer.split())}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": answer}}], "usage": usage}).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serve_agent() -> Iterator[str]:
    """Serve the agent on a free loopback port, and yield its base URL."""
    with _Server(("127.0.0.1", 0), _ChatCompletionHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def build_experiment_file(base_url: str) -> ExperimentFile:
    def build_side(model: str, description: str) -> dict[str, object]:
        return {
            "pipeline": "demo-support",
            "description": description,
            "openai": {"base_url": base_url, "model": model},
        }

    return ExperimentFile.model_validate(
        {
            "name": "Demo: synonyms against keywords",
            "dataset": "demo-cases.jsonl",
            "candidate": build_side("scripted-synonyms", "knows synonyms"),
            "baseline": build_side("scripted-keywords", "exact keywords"),
            "metrics": [{"name": name, "code": f"metrics.py:{name}"} for name in ("correct", "outcome")],
        }
    )
