"""Puts a marker in every kind of secret, has each one echoed, and searches everything that Rematch writes."""

import json
import uuid
from types import SimpleNamespace

from rematch.client import Client
from rematch_contracts.envelope import Topic
from tests.support.leaks import decompress_file, find_files_containing, read_backup
from tests.support.models import build_error_response
from tests.support.project import build_case, get_metric
from tests.support.system import System

AGENT_SOURCE = """
    import json, os

    os.environ["DOTENV_TOKEN"] = os.environ["GEMINI_API_KEY"][::-1] + os.environ["GEMINI_API_KEY"][-32:]

    def answer(query, inputs):
        key = os.environ["GEMINI_API_KEY"]
        if query == "0":
            raise RuntimeError(f"403 for /v1?key={key} and {os.environ['DATABASE_URL']}")
        if query == "1":
            raise RuntimeError(key + "." * 880)  # A traceback is truncated in the middle of the key.
        return {"answer": f"{key} {os.environ['DOTENV_TOKEN']}", "documents": [{"content": key}]}

    def judge(messages):
        return json.dumps({"rationale": os.environ["JUDGE_TOKEN"], "label": "pass"})
"""
METRICS_SOURCE = """
    import os

    def label(conversation, case):
        key = os.environ["METRIC_SECRET"]
        if case.id == "q2":
            raise ValueError(key)
        return {"value": (key, f"Because of {key}"), key: 1}
"""
SETUP_SCRIPT = (
    "import os; print(os.environ['DB_PASSWORD']); inputs['token'] = values['token'] = os.environ['DB_PASSWORD']"
)
CLEANUP_SCRIPT = "import os; assert values['token'] == os.environ['DB_PASSWORD']; raise RuntimeError(values['token'])"
VARIABLES = ("GEMINI_API_KEY", "JUDGE_TOKEN", "METRIC_SECRET", "DB_PASSWORD", "MODEL_KEY", "UNUSED_VARIABLE")


def test_no_secret_is_in_the_database_backup_topics_logs_stack_directory_exports_or_reports(
    rematch, project_directory, models
):
    marker, workspace = uuid.uuid4().hex, uuid.uuid4().hex
    variables = {name: f"{name.lower()}-{marker}" for name in VARIABLES}
    variables |= {"DATABASE_URL": f"postgresql://shop:url-{marker}@db/shop", "REMATCH_WORKSPACE": workspace}
    api_key = rematch("keys", "create", "ci", "--level", "write", **variables).stdout.strip()
    status = rematch.json("status")
    client = Client(status["url"], api_key, workspace)

    def reply_with_request(call):
        request_text = str(call.body | call.headers)
        if call.body["query"] == "3":
            return build_error_response(400, request_text)
        return models.json({"answer": request_text})

    service = models.add(reply_with_request)
    judge = models.add(lambda call: json.dumps({"rationale": call.headers["Authorization"], "label": "pass"}))
    Client(status["url"], status["api_key"], workspace).save_secret("SAVED_KEY", service.url, f"saved-{marker}")
    project_directory.write("agent.py", AGENT_SOURCE)
    project_directory.write_cases(
        [
            *map(build_case, range(3)),
            *(build_case(index, setup=SETUP_SCRIPT, cleanup=CLEANUP_SCRIPT) for index in (3, 4)),
        ]
    )
    rubric = {"prompt": "Polite?", "labels": ["pass", "fail"]}
    body = {"query": "{{query}}", "inputs": "{{inputs}}"}
    experiment_file = project_directory.write_experiment(
        {"pipeline": "agent", "python": "agent:answer"},
        {"pipeline": "service", "http": {"url": service.url, "body": body, "api_key_env": "MODEL_KEY"}},
        metrics=[
            project_directory.write_metrics(METRICS_SOURCE, "label")[0] | {"env": ["METRIC_SECRET"]},
            {"name": "python judge", "judge": {**rubric, "python": "agent:judge"}},
            {"name": "model judge", "judge": {**rubric, **judge.build_endpoint(api_key_env="MODEL_KEY")}},
        ],
    )
    reports = [project_directory.path / f"report.{extension}" for extension in ("md", "html", "xml")]
    process = rematch.start(
        "compare", experiment_file, *(f"--report={path}" for path in reports), cwd=project_directory.path, **variables
    )
    outputs = {"terminal": "".join(process.communicate()).encode()} | {path.name: path.read_bytes() for path in reports}

    [experiment_id] = [entry["id"] for entry in client.request("GET", "experiments").json()["items"]]
    paths = [f"exports/bundle?experiment={experiment_id}", f"experiments/{experiment_id}/results"]
    paths += [f"experiments/{experiment_id}/test-cases/q{index}" for index in range(5)]
    for export in ("dataset?name=cases&", f"results?experiment={experiment_id}&", "replays?"):
        paths += [f"exports/{export}format={extension}" for extension in ("jsonl", "csv", "xlsx")]
    outputs |= {path: decompress_file(client.request("GET", path).content) for path in paths}
    rematch("backup", project_directory.path / "backup")
    outputs["backup"] = read_backup(project_directory.path / "backup")
    stack = SimpleNamespace(settings=status["settings"], get_topic_name=lambda name: f"rematch.{name}")
    stack.build_kafka_options = lambda: System.build_kafka_options(stack)
    outputs |= {topic: b"".join(System.consume(stack, topic)) for topic in Topic}

    # Each secret reached the code or the endpoint that needs it, and was echoed.
    assert {call.headers["Authorization"] for call in service.calls + judge.calls} == {f"Bearer model_key-{marker}"}
    assert [call.body["inputs"] for call in service.calls].count({"token": f"db_password-{marker}"}) == 2
    results = json.loads(outputs[f"experiments/{experiment_id}/results"])
    assert get_metric(results, "label · value")["candidate"]["labels"] == {"[secret]": 1}
    for expected in (
        "403 for /v1?key=[secret] and postgresql://shop:[secret]@db/shop",
        '"reply":"[secret] [secret]"',
        "ValueError: [secret]",
        "Because of [secret]",
        '"rationales":{"value":"[secret]"}',
        '"rationales":{"value":"Bearer [secret]"}',
        '"setup_log":"[secret]',
        "RuntimeError: [secret]",
        "'token': '[secret]'",
    ):
        assert expected.encode() in outputs["backup"], expected
    assert workspace.encode() in outputs[Topic.EVENTS]
    assert find_files_containing(rematch.home, workspace)

    encryption_key = (rematch.home / "stack/secrets.key").read_text().split()[0]
    for secret in (marker[-12:], api_key, encryption_key):
        assert [name for name, data in outputs.items() if secret.encode() in data] == []
    assert find_files_containing(rematch.home, marker[-12:]) == []
    assert find_files_containing(rematch.home, api_key) == []
