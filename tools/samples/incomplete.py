"""Check that partially replayed agent conversations cannot pass: `python -m tools.samples.incomplete AGENTS_DIRECTORY`.

The directory has tau2-airline-claude-opus-4-6.json, tau2-airline-gpt-5.4.json and
tau-bench-airline-gpt-4o-4-trials.json.
"""

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from rematch_importers.dataset_reader import DatasetReader
from tests.support.models import ModelServer
from tests.support.project import ProjectDirectory, get_metric
from tests.support.system import Shell

WRITE_TOOL_PREFIXES = ("book", "cancel", "update", "send")
WRITES_SOURCE = f"""
def writes(conversation, case):
    names = [call.name for call in conversation.tool_calls if call.name.startswith({WRITE_TOOL_PREFIXES})]
    return sorted(names) == case.expected

def crashes(conversation, case):
    return "Traceback" in conversation.answer
"""
INCONCLUSIVE_STATUS = 4


def read_conversations(path):
    return {case.metadata["task_id"]: case for case in DatasetReader(path)}


def list_write_tools(names):
    return sorted(name for name in names if name.startswith(WRITE_TOOL_PREFIXES))


def read_expected_writes(path):
    return {
        task["id"]: list_write_tools(action["name"] for action in task["evaluation_criteria"]["actions"] or ())
        for task in json.loads(path.read_bytes())["tasks"]
    }


def compute_expected_mean(conversations, expected_writes):
    matches = [
        list_write_tools(call.name for turn in case.get_recording().turns for call in turn.tool_calls)
        == expected_writes[task_id]
        for task_id, case in conversations.items()
    ]
    return sum(matches) / len(matches)


def build_playback(conversations):
    """Return a mock model that replies, in order, with the assistant messages of the task id in its system prompt."""

    def get_reply(call):
        request_messages = call.body["messages"]
        replies = [
            message for message in conversations[request_messages[0]["content"]].messages if message.role == "assistant"
        ]
        index = sum(message["role"] == "assistant" for message in request_messages)
        if index >= len(replies):
            return "Goodbye."
        return replies[index].model_dump(include={"content", "tool_calls"}, exclude_none=True)

    return get_reply


def check_playback(directory, rematch, project, models):
    candidate = read_conversations(directory / "tau2-airline-claude-opus-4-6.json")
    baseline = read_conversations(directory / "tau2-airline-gpt-5.4.json")
    expected_writes = read_expected_writes(directory / "tau2-airline-gpt-5.4.json")
    expected_means = [compute_expected_mean(conversations, expected_writes) for conversations in (candidate, baseline)]
    project.write_cases(
        {
            "id": task_id,
            "messages": [{"role": "system", "content": task_id}, *case.model_dump(exclude_none=True)["messages"]],
            "expected": expected_writes[task_id],
        }
        for task_id, case in baseline.items()
    )
    experiment_file = project.write_experiment(
        models.add(build_playback(candidate)).build_side(),
        "recorded",
        replay="ALL_USER_MESSAGES",
        metrics=project.write_metrics(WRITES_SOURCE, "writes", "crashes"),
        gates=[{"metric": "writes", "max_drop": 0.1}, {"metric": "crashes", "never": True}],
    )
    results = json.loads(rematch("compare", experiment_file, "--json", status=INCONCLUSIVE_STATUS).stdout)
    print(rematch("results", results["id"]).stdout)
    writes, diverged_count = get_metric(results, "writes"), results["candidate"]["diverged"]
    low, high = writes["change"]["missing_bounds"]
    return {
        "the files give 0.82 against 0.66": expected_means == [0.82, 0.66],
        "36 replays diverge and have no value": 36 == diverged_count == 50 - writes["paired"],
        f"missing_bounds {low:+.2f} to {high:+.2f} contain the true change": low <= 0.82 - 0.66 <= high,
        "no gate passes": {gate["outcome"] for gate in results["gates"]} == {"inconclusive"},
    }


def check_echo(directory, rematch, project, models):
    def run_echo(expected_status, **fields):
        experiment_file = project.write_experiment(
            models.add(lambda call: call.question).build_side(),
            "recorded",
            dataset=str(directory / "tau-bench-airline-gpt-4o-4-trials.json"),
            metrics=[{"use": "tool_calls"}],
            gates=[{"metric": "tool_calls.match", "max_drop": 0.15}],
            **fields,
        )
        results = json.loads(rematch("compare", experiment_file, "--json", status=expected_status).stdout)
        print(rematch("results", results["id"]).stdout)
        return results

    default_results, full_results = run_echo(INCONCLUSIVE_STATUS), run_echo(1, replay="ALL_USER_MESSAGES")
    return {
        "the default mode plays 200 of 1,490 turns": default_results["candidate"]["played_share"] == 200 / 1490,
        "its gate asks for a mode": "until a replay mode is named" in default_results["gates"][0]["reason"],
        "with all turns played, the gate fails": full_results["candidate"]["played_share"] == 1
        and full_results["verdict"] == "fail",
    }


def main():
    directory = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as temporary_directory, closing(ModelServer()) as models:
        rematch, project = Shell(Path(temporary_directory, "home")), ProjectDirectory(Path(temporary_directory))
        try:
            checks = check_playback(directory, rematch, project, models)
            checks |= check_echo(directory, rematch, project, models)
        finally:
            rematch("down")
    for name, has_passed in checks.items():
        print("ok    " if has_passed else "FAILED", name)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
