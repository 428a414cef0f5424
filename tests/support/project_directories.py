"""Project directories that share one workspace of the embedded stack."""

import uuid
from contextlib import chdir
from typing import NamedTuple

import httpx
import pytest

from rematch.client import Client
from rematch.experiment import Experiment
from tests.support.project import ProjectDirectory


class EmbeddedWorkspace:
    """An empty workspace, which the command line, the Python client and HTTP all use."""

    def __init__(self, shell, monkeypatch):
        self._shell = shell
        self.name = uuid.uuid4().hex[:12]
        monkeypatch.setenv("REMATCH_HOME", str(shell.home))
        monkeypatch.setenv("REMATCH_WORKSPACE", self.name)
        self.client = Client.connect()
        self.client.create_workspace()
        self.http = httpx.Client(
            base_url=f"{self.client.url}/api/v1/workspaces/{self.name}/",
            headers=self.client._http.headers,
            timeout=70,
            trust_env=False,
        )

    def run_command(self, directory, *arguments, status=0):
        process = self._shell(*arguments, cwd=directory.path, status=status, REMATCH_WORKSPACE=self.name)
        return process.stdout + process.stderr

    def get_page(self, path, **query):
        return self.client.request("GET", f"/w/{self.name}/{path}", params=query).text

    def start_experiment(self, directory):
        with chdir(directory.path):
            return Experiment.from_file("experiment.yaml").start().id

    def preview_experiment(self, directory):
        with chdir(directory.path):
            return Experiment.from_file("experiment.yaml").preview()

    def wait_for_results(self, experiment_id):
        *_, _ = self.client.follow(experiment_id, every=5)
        return self.http.get(f"experiments/{experiment_id}/results").json()

    def run_experiment(self, directory):
        return self.wait_for_results(self.start_experiment(directory))

    def run_action(self, results, action, body=None):
        response = self.http.post(f"experiments/{results['id']}/{action}", json=body)
        assert response.status_code == 200, response.text
        return self.wait_for_results(results["id"])


@pytest.fixture
def workspace(rematch, monkeypatch):
    workspace = EmbeddedWorkspace(rematch, monkeypatch)
    with workspace.http:
        yield workspace


@pytest.fixture
def directory(tmp_path):
    return ProjectDirectory(tmp_path / "first")


class Means(NamedTuple):
    candidate: float | None
    baseline: float | None


def get_means(results, metric_name="correct"):
    [metric] = [metric for metric in results["metrics"] if metric["name"] == metric_name]
    return Means(candidate=metric["candidate"]["mean"], baseline=metric["baseline"]["mean"])
