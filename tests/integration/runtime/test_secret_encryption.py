"""The secrets key: its generation, rotation and loss, and the client's environment across a crash."""

import json
import os
import signal
import uuid
from contextlib import closing

from rematch_runtime.secrets.environment_files import read_environment
from rematch_stack.embedded.stack_directory import SERVICES, StackDirectory
from tests.support.leaks import find_files_containing
from tests.support.project import Project, ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import Shell, System, wait_until
from tests.upgrade import scenario

AGENT_SOURCE = """
    import os, pathlib, time

    def answer(query):
        pathlib.Path("started").touch()
        while not pathlib.Path(os.environ["PROCEED_FILE"]).exists():
            time.sleep(0.02)
        return "yes" if os.environ["AGENT_TOKEN"] == pathlib.Path(os.environ["PROCEED_FILE"]).read_text() else "no"
"""


def test_an_upgraded_embedded_stack_keeps_its_secrets_and_runs_but_no_plain_text(tmp_path_factory, project_directory):
    home, token = tmp_path_factory.mktemp("upgraded") / "home", uuid.uuid4().hex
    proceed_file = home.with_name("proceed")  # Outside the project, since the agent runs from a snapshot of it.
    release = scenario.RELEASES_DIRECTORY / "0.1"
    with closing(scenario.ProxyModelServer()) as models:
        rematch = Shell(home, **models.proxy_settings | {"NO_PROXY": "127.0.0.1"})
        try:
            rematch("restore", release / "backup.dump", "--yes")
            wait_until(lambda: models.model.calls)
            assert {call.headers["Authorization"] for call in models.model.calls} == {f"Bearer {scenario.SECRET_VALUE}"}
            wait_until(lambda: not find_files_containing(home, scenario.SECRET_VALUE))

            project_directory.write("agent.py", AGENT_SOURCE)
            project_directory.write_cases(build_case(index, "yes") for index in range(4))
            experiment_file = project_directory.write_experiment(
                {"pipeline": "agent", "python": "agent:answer"}, "recorded"
            )
            variables = {"AGENT_TOKEN": token, "PROCEED_FILE": str(proceed_file)}
            with rematch.start("compare", experiment_file, cwd=project_directory.path, **variables) as client:
                wait_until((project_directory.path / "started").exists)
                client.kill()
            [experiment] = rematch.json("experiments")["items"]
            rematch("rotate-key")
            key_file = home / "stack/secrets.key"
            key_file.write_text(key_file.read_text().split()[0])
            assert "can be decrypted" in rematch("doctor").stdout

            service_pids = [pid for name, pid in rematch.json("status")["processes"].items() if name in SERVICES]
            for pid in (StackDirectory(home).read("state")["supervisor"], *service_pids):
                os.kill(pid, signal.SIGKILL)
            wait_until(lambda: not StackDirectory(home).is_running())
            assert find_files_containing(home, token) == []

            [environment_file] = (home / "stack/callers").iterdir()
            environment_file.write_text(json.dumps(read_environment(environment_file)))  # The format of Rematch 0.1.
            rematch("up")
            assert find_files_containing(home, token) == []

            proceed_file.write_text(token)
            wait_until(lambda: rematch.json("results", experiment["id"])["status"] == "Finished")
            results = rematch.json("results", experiment["id"])
            assert get_metric(results, "correct")["candidate"]["mean"] == 1
            assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=4)
        finally:
            rematch("down")


def test_a_server_generates_and_rotates_a_key_and_lists_the_secrets_lost_with_it(servers, models, tmp_path):
    model, key_file = models.add(), tmp_path / "secrets.key"
    with closing(System(servers, tmp_path, REMATCH_SECRETS_KEY="")) as system:
        system.start()
        project, operator = Project(tmp_path / "project", system), Shell(tmp_path / "home", **system.settings)
        project.write_cases([build_case(0, "yes")])
        project.client.save_secret("MODEL_KEY", model.url, "saved-value")
        run_options = {"baseline": "recorded", "metrics": [{"use": "exact_match"}]}
        operator("backup", tmp_path / "backup")

        operator("rotate-key")
        new_key, _ = key_file.read_text().split()
        key_file.write_text(new_key)
        assert project.compare(model.build_side(api_key_env="MODEL_KEY"), **run_options)["status"] == "Finished"
        assert model.calls[-1].headers["Authorization"] == "Bearer saved-value"

        system.stop(*system.processes)
        output = operator("restore", tmp_path / "backup", "--yes")
        origin = model.url.rsplit("/", 2)[0]
        assert f"save them again:\n  MODEL_KEY for {origin}, in the workspace {project.workspace}" in output.stderr
        system.start()
        failed_results = project.compare(model.build_side(api_key_env="MODEL_KEY"), **run_options)
        assert "the secret MODEL_KEY cannot be decrypted" in failed_results["candidate"]["error"]

        project.client.save_secret("MODEL_KEY", model.url, "saved-again")
        assert project.run_action(failed_results["id"], "retry-failed-replays")["status"] == "Finished"
        assert model.calls[-1].headers["Authorization"] == "Bearer saved-again"
