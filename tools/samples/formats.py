"""Check the importers against public sample files: `python -m tools.samples.formats SAMPLES_DIRECTORY`.

The expected counts are read from the table in that directory's README.
"""

import math
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from rematch_contracts.models.conversations import extract_text
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.errors import InvalidFileError
from rematch_importers.exporters import write_test_cases

# These count a file's raw lines and messages, which a test case does not preserve.
IGNORED_COUNTS = {"lines", "user role messages"}


def read_expected_counts(samples_directory):
    for line in (samples_directory / "README.md").read_text(encoding="utf-8").splitlines():
        if re.match(r"\| `(formats|agents)/", line):
            cells = [cell.strip(" `") for cell in line.split("|")]
            entries = (entry.rpartition(" ") for entry in cells[6].split(", "))
            counts = {name: float(value) for name, _, value in entries if name not in IGNORED_COUNTS}
            if "server tool calls" in counts:  # A test case stores them as ordinary tool calls.
                counts["tool calls"] += counts.pop("server tool calls")
            yield samples_directory / cells[1], counts


def compute_counts(cases, summary):
    messages = [message for case in cases for message in case.messages]
    requests = [extract_text(message.content) for message in messages if message.role == "user"]
    replies = [message for message in messages if message.role == "assistant"]
    parts = [part for message in messages if isinstance(message.content, list) for part in message.content]
    calls = [call for case in cases for turn_metadata in case.turn_facts for call in turn_metadata.llm_calls]
    return {
        **dict.fromkeys(("conversations", "test cases", "rows"), summary.test_cases),
        **dict.fromkeys(("spans", "observations", "runs"), sum(len(case.spans) for case in cases)),
        "user turns": summary.user_turns,
        "user turns starting with yes": sum(bool(re.match(r"\W*yes\b", text, re.IGNORECASE)) for text in requests),
        "user turns with stop marker": sum("###STOP###" in text for text in requests),
        "assistant messages": len(replies),
        "assistant text messages": sum(bool(reply.content) for reply in replies),
        "tool calls": summary.tool_calls,
        "tool results": sum(message.role == "tool" for message in messages),
        "image parts": sum(part["type"] == "image_url" for part in parts),
        "llm calls": len(calls),
        "input tokens": summary.input_tokens,
        "output tokens": summary.output_tokens,
        "mean agent cost usd": sum(call.cost or 0 for call in calls if call) / len(cases),
        "assertions": sum(len(case.metadata.get("assertions", ())) for case in cases),
        "rows with answer": sum(case.expected is not None or case.messages[-1].role == "assistant" for case in cases),
        "distinct questions": len(set(requests)),
        "distinct answers": len({case.expected for case in cases}),
    } | compute_task_outcomes(cases)


def compute_task_outcomes(cases):
    trials_by_task = defaultdict(list)
    for case in cases:
        if "task_id" in case.metadata:
            trials_by_task[case.metadata["task_id"]].append(
                case.metadata.get("reward_info", case.metadata)["reward"] == 1
            )
    outcomes = {"tasks": len(trials_by_task), "passed": sum(map(sum, trials_by_task.values()))}
    for trial_count in range(1, min(map(len, trials_by_task.values()), default=0) + 1):
        outcomes[f"pass^{trial_count}"] = mean(
            math.comb(sum(trials), trial_count) / math.comb(len(trials), trial_count)
            for trials in trials_by_task.values()
        )
    return outcomes


def find_mismatches(path, expected_counts, temporary_directory):
    reader = DatasetReader(path)
    try:
        cases = list(reader)
    except InvalidFileError as error:
        yield str(error)
        return
    actual_counts = compute_counts(cases, reader.summary)
    for name, value in expected_counts.items():
        if not math.isclose(actual_counts[name], value, rel_tol=0 if value.is_integer() else 2e-4):
            yield f"{name} {actual_counts[name]:g}, not {value:g}"
    for file_format in ("jsonl", "csv", "xlsx"):
        write_test_cases(cases, temporary_directory / f"export.{file_format}", file_format)
        if list(DatasetReader(temporary_directory / f"export.{file_format}")) != cases:
            yield f"changed by an export as {file_format}"


def main():
    samples_directory = Path(sys.argv[1])
    expected_counts_by_path, has_mismatches = dict(read_expected_counts(samples_directory)), False
    with tempfile.TemporaryDirectory() as temporary_directory:
        for path in sorted([*samples_directory.glob("formats/*"), *samples_directory.glob("agents/*")]):
            mismatches = list(find_mismatches(path, expected_counts_by_path[path], Path(temporary_directory)))
            detail = "; ".join(mismatches) or ", ".join(expected_counts_by_path[path])
            print(f"{'FAILED' if mismatches else 'ok':<7}{path.name}: {detail}")
            has_mismatches |= bool(mismatches)
    sys.exit(has_mismatches or not expected_counts_by_path)


if __name__ == "__main__":
    main()
