"""Replay tau-bench's recorded agent conversations in full: `python -m tools.samples.agents SAMPLES_DIRECTORY`.

A mock model returns the recorded assistant messages, and checks that each request's history matches the recording.
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.support.models import ModelServer, build_error_response
from tests.support.project import ProjectDirectory, get_metric
from tests.support.system import Shell

EVALUATOR_SOURCE = (
    "def calls(conversation, case): return sum(call.result is not None for call in conversation.tool_calls)"
)
EXPECTED_COUNTS = {"replayed": 200, "failed": 0, "diverged": 0, "turns": 1490, "tool calls matched": 1164}


def main():
    recordings = [
        run["traj"]
        for run in json.loads(Path(sys.argv[1], "agents/tau-bench-airline-gpt-4o-4-trials.json").read_bytes())
    ]

    def get_recorded_reply(call):
        request_messages = call.body["messages"]
        recording = recordings[int(request_messages[0]["content"])]
        actual_history = [message.get("content") or "" for message in request_messages[1:]]
        expected_history = [message["content"] or "" for message in recording[1 : len(request_messages)]]
        if actual_history != expected_history:
            return build_error_response(400, "the history differs from the recording")
        return recording[len(request_messages)] if len(request_messages) < len(recording) else "Goodbye."

    models = ModelServer()
    with tempfile.TemporaryDirectory() as temporary_directory:
        rematch, project = Shell(Path(temporary_directory, "home")), ProjectDirectory(Path(temporary_directory))
        # Trials of one task can start identically, so the system prompt carries the recording's index.
        project.write_cases(
            {"messages": [{"role": "system", "content": str(index)}, *messages[1:]]}
            for index, messages in enumerate(recordings)
        )
        experiment_file = project.write_experiment(
            models.add(get_recorded_reply).build_side(),
            "recorded",
            replay="ALL_USER_MESSAGES",
            metrics=project.write_metrics(EVALUATOR_SOURCE, "calls"),
        )
        try:
            results = rematch.json("compare", experiment_file)
        finally:
            rematch("down")
            models.close()
    actual_counts = {name: results["candidate"][name] for name in ("replayed", "failed", "diverged", "turns")}
    actual_counts["tool calls matched"] = round(
        get_metric(results, "calls")["candidate"]["mean"] * actual_counts["replayed"]
    )
    print(actual_counts, results["candidate"]["error"] or "")
    sys.exit(actual_counts != EXPECTED_COUNTS)


if __name__ == "__main__":
    main()
