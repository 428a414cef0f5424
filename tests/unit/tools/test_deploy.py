"""The chart, the dashboard and the alerts name only what exists."""

import re
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from prometheus_client import REGISTRY

from rematch_runtime.settings import Settings
from rematch_stack.embedded.stack_directory import SERVICES
from tests.support.kafka_container import get_kafka_image

ROOT = Path(__file__).parents[3]
CHART = ROOT / "deploy/helm/rematch"
MONITORING = ROOT / "deploy/monitoring"
SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_count", "_sum"]}


@pytest.fixture(autouse=True)
def _import_services():
    """Importing them defines their settings and registers their metrics."""
    for package in SERVICES.values():
        import_module(f"{package}.__main__")


def find_names(pattern, *files):
    names = {name for file in files if file.is_file() for name in re.findall(pattern, file.read_text())}
    assert names
    return names


def list_fields(model_class):
    return set(model_class.model_fields).union(*map(list_fields, model_class.__subclasses__()))


def test_every_variable_in_the_chart_is_a_setting():
    settings = {f"REMATCH_{name.upper()}" for name in list_fields(Settings)}
    assert find_names(r"REMATCH_\w+", *CHART.rglob("*"), ROOT / "docs/kubernetes.md") - settings == set()


def test_the_chart_and_the_alerts_cover_every_service():
    assert yaml.safe_load((CHART / "values.yaml").read_text())["services"].keys() == SERVICES.keys()
    assert find_names(r'service="(.+?)"', MONITORING / "alerts.yaml") == SERVICES.keys()


def test_compose_and_testcontainers_run_the_embedded_stacks_kafka_version():
    assert yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["kafka"]["image"] == get_kafka_image()


def test_every_monitored_metric_exists():
    metric_names = {family.name + suffix for family in REGISTRY.collect() for suffix in SUFFIXES.get(family.type, [""])}
    assert find_names(r"\brematch_\w+", *MONITORING.iterdir()) - metric_names == set()


def test_the_runbook_covers_exactly_the_alerts():
    assert find_names(r"`(Rematch\w+)`", ROOT / "docs/runbook.md") == find_names(
        r"alert: (\w+)", MONITORING / "alerts.yaml"
    )
