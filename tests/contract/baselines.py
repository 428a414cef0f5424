"""Each release's recorded contract: its schemas, an event log that it wrote, and its API responses for that log."""

import json
from importlib.metadata import version
from pathlib import Path

from rematch_runtime.store.content import compress, decompress

BASELINES_DIRECTORY = Path(__file__).with_name("baselines")
BASELINE_DIRECTORIES = sorted(BASELINES_DIRECTORY.glob("*/"))


def create_release_directory(parent):
    """Create `parent/MAJOR.MINOR`. Raise FileExistsError rather than overwrite a recorded release."""
    directory = parent / ".".join(version("rematch-eval").split(".")[:2])
    directory.mkdir(parents=True)
    return directory


def read_jsonl(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def write_jsonl(file, rows):
    file.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def save_log(system, workspace, directory):
    events = system.execute_sql(
        "select message from coordinator.events where workspace = $1 order by number", workspace
    )
    write_jsonl(directory / "events.jsonl", (json.loads(decompress(row["message"])) for row in events))
    content = system.execute_sql(
        "select hash, about, body from store.content where workspace = $1 order by hash", workspace
    )
    write_jsonl(directory / "content.jsonl", ({**row, "body": decompress(row["body"]).decode()} for row in content))


def load_log(system, directory):
    """Insert the recorded events and content, without any derived state. Return the workspace."""
    events, content = read_jsonl(directory / "events.jsonl"), read_jsonl(directory / "content.jsonl")
    workspace = events[0]["workspace"]
    system.execute_sql(
        "insert into store.content (workspace, hash, about, body)"
        " select $1, * from unnest($2::text[], $3::text[], $4::bytea[])",
        workspace,
        *zip(*((row["hash"], row["about"], compress(row["body"].encode())) for row in content), strict=True),
    )
    rows = ((event["number"], event.get("subject"), compress(json.dumps(event).encode())) for event in events)
    system.execute_sql(
        "insert into coordinator.events (workspace, number, experiment, message)"
        " select $1, * from unnest($2::bigint[], $3::text[], $4::bytea[])",
        workspace,
        *zip(*rows, strict=True),
    )
    system.execute_sql(
        "insert into coordinator.logs (workspace, last_number, created) values ($1, $2, true)", workspace, len(events)
    )
    return workspace


def send_recorded_request(system, workspace, request):
    path = f"/api/v1/workspaces/{workspace}/{request['path']}"
    if "body" in request:
        return system.http.post(path, json=request["body"], headers={"Idempotency-Key": "asked-after-the-log"})
    return system.http.get(path)
