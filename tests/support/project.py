"""A user's project directory and workspace: writes the files that an Experiment needs, and runs it."""

import json
import textwrap
import uuid
from typing import NamedTuple

import yaml
import zstandard

from rematch.client import Client
from rematch.config.experiment_file import ExperimentFile
from rematch.config.yaml_file import read_model
from rematch.submission import DefinitionRegistrar, ExperimentSubmitter

MINIMAL_EXPERIMENT = {
    "name": "n",
    "dataset": "d",
    "candidate": {"pipeline": "p"},
    "baseline": "recorded",
    "metrics": "stored",
}
CORRECT_METRIC = {"name": "correct", "code": "metrics.py:correct"}


def build_case(index, *replies, **fields):
    """Return a test case whose request is `index`. `replies` alternate between the assistant and the user."""
    recorded_messages = [
        {"role": ("assistant", "user")[turn % 2], "content": text} for turn, text in enumerate(replies)
    ]
    return {
        "id": f"q{index}",
        "messages": [{"role": "user", "content": str(index)}, *recorded_messages],
        "expected": "yes",
        **fields,
    }


class ProjectDirectory:
    def __init__(self, path):
        self.path = path
        self.write("metrics.py", "def correct(conversation, case):\n    return conversation.answer == case.expected\n")
        self.write_cases(map(build_case, range(4)))

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text))

    def write_cases(self, cases):
        self.write("cases.jsonl", "".join(json.dumps(case) + "\n" for case in cases))

    def write_metrics(self, source, *names):
        self.write("metrics.py", source)
        return [{"name": name, "code": f"metrics.py:{name}"} for name in names]

    def write_experiment(self, candidate, baseline, **fields):
        document = {
            "name": "test",
            "dataset": "cases.jsonl",
            "candidate": candidate,
            "baseline": baseline,
            "metrics": [CORRECT_METRIC],
            "allow_identical": True,  # Many tests put one mock model on both sides.
        }
        self.write("experiment.yaml", yaml.safe_dump(document | fields, sort_keys=False))
        return self.path / "experiment.yaml"


class Project(ProjectDirectory):
    def __init__(self, path, system, workspace=None):
        super().__init__(path)
        self.system = system
        self.workspace = workspace or uuid.uuid4().hex[:12]
        self.base_path = f"/api/v1/workspaces/{self.workspace}"
        self.client = Client(system.url, system.api_key, self.workspace)
        self.client.create_workspace()
        self.variables = {
            "REMATCH_URL": system.url,
            "REMATCH_API_KEY": system.api_key,
            "REMATCH_WORKSPACE": self.workspace,
        }

    def _create_submitter(self, candidate, baseline, **fields):
        return ExperimentSubmitter(
            read_model(self.write_experiment(candidate, baseline, **fields), ExperimentFile), self.path
        )

    def preview(self, candidate, baseline, **fields):
        """Save the experiment file's definitions, and return the Experiment's plan."""
        submitter = self._create_submitter(candidate, baseline, **fields)
        registrar = DefinitionRegistrar(self.client, saves=True)
        return self.client.send(submitter.build_start_command(registrar, fresh=False, preview=True)).plan

    def start(self, candidate, baseline, fresh=False, **fields):
        return self._create_submitter(candidate, baseline, **fields).start(self.client, fresh=fresh).experiment

    def wait_for_results(self, experiment):
        *_, _ = self.client.follow(experiment, every=5)
        return self.get(f"experiments/{experiment}/results")

    def compare(self, candidate, baseline, **fields):
        return self.wait_for_results(self.start(candidate, baseline, **fields))

    def get_conversation(self, results, case="q0", role="candidate"):
        return self.get(f"experiments/{results['id']}/test-cases/{case}")["conversations"][role][0]

    def run_action(self, experiment, action, body=None):
        """Send `action`, wait until the Experiment ends, and return its results."""
        response = self.post(f"experiments/{experiment}/{action}", body)
        assert response.status_code == 200, response.text
        return self.wait_for_results(experiment)

    def get(self, path, **query):
        return self.client.request("GET", path, params=query).json()

    def post(self, path, body=None, **options):
        return self.system.http.post(f"{self.base_path}/{path}", json=body, **options)


def list_dataset_cases(project, name="d"):
    return project.get(f"datasets/{name}/test-cases")["items"]


def list_sessions(project):
    return project.get("sessions")["items"]


def read_stored_text(project):
    rows = project.system.execute_sql("select body from store.content where workspace = $1", project.workspace)
    return b"".join(zstandard.decompress(row["body"]) for row in rows).decode()


def get_metric(results, name):
    [metric] = [metric for metric in results["metrics"] if metric["name"] in (name, f"Built-in · {name}")]
    return metric


class ReplayCounts(NamedTuple):
    reused: int = 0
    replayed: int = 0
    failed: int = 0


def get_replay_counts(side):
    return ReplayCounts(side["reused"], side["replayed"], side["failed"])
