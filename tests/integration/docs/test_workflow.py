"""Runs the example workflow's commands on a fresh stack each time, with only its cache carried over."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import yaml

from tests.support.project import CORRECT_METRIC, ProjectDirectory, build_case
from tests.support.repositories import Repository, build_side
from tests.support.system import REMATCH_EXECUTABLE, Shell

WORKFLOW = yaml.safe_load((Path(__file__).parents[3] / "examples/github-actions/rematch.yml").read_text())
GITHUB_ONLY_STEPS = ("Install", "Comment on the pull request")
AGENT_SOURCE = """
    from pathlib import Path
    from urllib.request import Request, urlopen

    def answer(question):
        reply = Path(__file__).with_name("reply.txt").read_text()
        urlopen(Request("{url}/chat/completions", b'{{"reply": "%b"}}' % reply.encode())).close()
        return reply
"""
"""Reports each call to a mock, so that the test can count the calls of each commit."""


def run_job(checkout, cache, base_commit):
    """Return the exit status of each step that failed, by step name."""
    summary, path = str(checkout / "summary.md"), f"{Path(REMATCH_EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
    variables = WORKFLOW["env"] | {"BASE_COMMIT": base_commit, "GITHUB_STEP_SUMMARY": summary, "PATH": path}
    shell, failed_steps = Shell(checkout.with_name(f"{checkout.name}-home"), **variables), {}
    try:
        for step in WORKFLOW["jobs"]["compare"]["steps"]:
            condition = step.get("if", "")
            required_files = re.findall(r"hashFiles\('(.*?)'\) != ''", condition)
            if failed_steps and "!cancelled()" not in condition:
                continue
            if not all((checkout / name).exists() for name in required_files):
                continue
            if "run" in step and step["name"] not in GITHUB_ONLY_STEPS:
                if status := subprocess.call(["bash", "-ec", step["run"]], cwd=checkout, env=shell.environment):
                    failed_steps[step["name"]] = status
            elif "actions/cache" in step.get("uses", "") and not step["with"]["path"].startswith("~"):
                name = step["with"]["path"]
                source, target = (cache, checkout) if "restore" in step["uses"] else (checkout, cache)
                if (source / name).exists():
                    shutil.copy(source / name, target)
    finally:
        shell("down")
    return failed_steps


def test_a_regression_is_caught_on_a_cold_cache_and_on_a_warm_one(tmp_path, models):
    call_counter, judge = models.add("ok"), models.add('{"rationale": "Fine.", "label": "pass"}')
    judge_metric = {"name": "fine", "judge": {"prompt": "Fine?", "labels": ["pass", "fail"], **judge.build_endpoint()}}
    repository = Repository(tmp_path / "origin")
    project_directory = ProjectDirectory(repository.path / Path(WORKFLOW["env"]["EXPERIMENT"]).parent)
    project_directory.write_cases(map(build_case, range(20)))
    project_directory.write("agent.py", AGENT_SOURCE.format(url=call_counter.url))
    gates = [{"metric": "correct", "max_drop": 0.05}]
    project_directory.write_experiment(
        build_side(), build_side(git="main"), metrics=[CORRECT_METRIC, judge_metric], gates=gates
    )

    def commit_reply(reply):
        project_directory.write("reply.txt", reply)
        return repository.commit_all()

    def run_workflow(checkout_name, base_commit):
        repository.run_git("clone", ".", tmp_path / checkout_name)
        call_counter.calls.clear()
        judge.calls.clear()
        failed_steps = run_job(tmp_path / checkout_name, tmp_path, base_commit)
        assert "Hold" in (tmp_path / checkout_name / "summary.md").read_text()
        return {
            "failed_steps": failed_steps,
            "agent_calls": Counter(call.body["reply"] for call in call_counter.calls),
            "judge_call_count": len(judge.calls),
        }

    base_commit = commit_reply("yes")
    repository.run_git("switch", "--create", "feature")
    commit_reply("no")
    assert run_workflow("cold", base_commit) == {
        "failed_steps": {"Compare": 1},
        "agent_calls": {"yes": 20, "no": 20},
        "judge_call_count": 40,
    }

    commit_reply("maybe")
    assert run_workflow("warm", base_commit) == {
        "failed_steps": {"Compare": 1},
        "agent_calls": {"maybe": 20},
        "judge_call_count": 20,
    }
