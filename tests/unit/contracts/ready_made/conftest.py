"""Fixtures that run ready-made Evaluators."""

import json
import sys

import pytest

from rematch_contracts import ready_made
from rematch_contracts.models.conversations import Conversation, TestCase
from rematch_runtime.sandbox.evaluator_worker import EvaluatorWorker
from rematch_scoring.evaluators.code import parse_return_value

USER_MESSAGE = {"role": "user", "content": "?"}


@pytest.fixture
def run_evaluator(monkeypatch, tmp_path):
    """Run the registered source as the scoring service does. Returns values and rationales, or raises RuntimeError."""
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    monkeypatch.setattr(sys, "path", [*sys.path])
    workers = {}

    def run_evaluator(use, options, turns, messages=(USER_MESSAGE,), **fields):
        code = ready_made.build_definition(use, options, None).code
        if use not in workers:
            workers[use] = EvaluatorWorker(tmp_path, code.files)
            workers[use].load(code.file)
        turns = [{"reply": turns}] if isinstance(turns, str) else turns
        conversation = Conversation(turns=[{"request": "?", "reply": "", **turn} for turn in turns])
        case = TestCase(id="q", messages=list(messages), **fields)
        arguments = b'{"conversation":%b,"case":%b}' % (conversation.to_canonical_json(), case.to_canonical_json())
        request = f"{code.file}\t{code.function}\t{json.dumps(code.options)}\t".encode() + arguments
        outcome = json.loads(workers[use].handle_request(request))
        if "error" in outcome:
            raise RuntimeError(outcome["error"])
        score, details = parse_return_value(outcome["value"])
        assert not score.failed
        return score.values, details.rationales if details else {}

    yield run_evaluator
    for use in workers:
        del sys.modules[f"ready_made_{use}"]


@pytest.fixture
def score_answer(run_evaluator):
    def score_answer(use, answer, expected=None, **options):
        values, _ = run_evaluator(use, options, answer, expected=expected)
        return values.get("value")

    return score_answer
