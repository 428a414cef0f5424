"""The `rematch` command: output, exit statuses and the caller's environment."""

import json
import re
import signal
import uuid

import pytest

from tests.support.project import ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import allocate_port, wait_until


def test_demo_discloses_scripted_models_and_prints_change(rematch, tmp_path):
    process = rematch("demo", cwd=tmp_path)

    assert "scripted" in process.stderr
    assert re.search(r"correct +0.8125 +0.4375 +↑ \+0.375 \(\+85.7%\) .* clear, p<0.001 +48/48", process.stdout)
    experiment_id = process.stdout.split()[-1]
    assert experiment_id in rematch("experiments").stdout
    assert rematch("results", experiment_id).stdout == process.stdout
    assert re.search(r"return-8 +1 → 0 ", rematch("cases", experiment_id, "--metric", "correct", "--limit", 2).stdout)
    assert "assistant: Thanks for asking. Orders arrive" in rematch("cases", experiment_id, "return-8").stdout


def test_no_arguments_prints_help_and_version_option_prints_version(rematch):
    assert "compare two bundled" in rematch().stdout
    assert re.fullmatch(r"rematch \d\S+\n", rematch("--version").stdout)


def test_browse_commands_accept_display_names(run, project, models):
    metrics = project.write_metrics("def reply(conversation, case): return conversation.answer", "reply")
    project.write_experiment(
        models.add(lambda call: "no" if call.question == "2" else "yes").build_side("v2"),
        models.add("yes").build_side("v1"),
        metrics=metrics,
    )
    run("compare", ".")
    experiment_id = run("compare", ".", "--json")["id"]

    assert "Built-in · duration" in run("cases", experiment_id, "--metric", "duration")
    assert re.findall(r"q\d", run("cases", experiment_id, "--from-label", "yes", "--to-label", "no")) == ["q2"]
    assert "--cursor" in run("experiments", "--limit", 1)
    assert re.search(r"cases +\w+ \(default\) +4 test cases", run("list", "datasets"))
    assert re.findall(r"support +(v\d)", run("list", "pipeline-versions", "support")) == ["v1", "v2"]
    assert "it is Finished already" in run("cancel", experiment_id)


def test_change_selects_side_by_version_only(run, project, models):
    baseline = models.add("no").build_side("v1")
    project.compare(models.add("yes").build_side("v2"), baseline)
    results = project.compare(models.add("no").build_side("v3"), baseline)

    changed = run("change", results["id"], "candidate", "--version", "v2", "--json")

    assert changed["candidate"]["version"] == "v2"
    assert get_metric(changed, "correct")["candidate"]["mean"] == 1


def test_compare_prints_only_json_or_only_preview(rematch, project_directory, models):
    candidate, baseline = models.add("yes"), models.add("no")
    experiment_path = project_directory.write_experiment(
        candidate.build_side(uuid.uuid4().hex), baseline.build_side(uuid.uuid4().hex)
    )

    assert "4 to replay, 0 reused" in rematch("compare", experiment_path, "--preview").stdout
    assert candidate.calls == []
    results = rematch.json("compare", experiment_path)
    assert results["status"] == "Finished"
    assert results["test_cases"] == 4
    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=4)
    assert "Nothing needs replaying" in rematch("compare", experiment_path, "--preview").stdout


def test_experiment_continues_after_client_interrupt_and_same_command_reattaches(rematch, project_directory, models):
    candidate, baseline = models.add("yes"), models.add("no")
    candidate.can_respond.clear()
    experiment_path = project_directory.write_experiment(candidate.build_side(), baseline.build_side())
    first_process = rematch.start("compare", experiment_path)
    wait_until(lambda: candidate.in_flight == 4)
    while "to run" not in first_process.stderr.readline():
        assert first_process.poll() is None
    first_process.send_signal(signal.SIGINT)
    first_process.communicate()

    second_process = rematch.start("compare", experiment_path)
    assert "re-attaching" in second_process.stderr.readline()
    candidate.can_respond.set()

    assert "Finished" in second_process.communicate()[0]
    assert first_process.returncode == 130
    assert second_process.returncode == 0
    assert len(candidate.calls) == 4


def test_local_run_uses_callers_current_api_keys_directory_and_modules(rematch, project_directory, models):
    model = models.add()
    source = """
        import importlib, pathlib
        def local(conversation, case):
            return pathlib.Path("note.txt").read_text() + importlib.import_module("on_path").WORD
    """
    for shell_name in ("first", "second"):
        project_directory.write(f"{shell_name}/note.txt", shell_name)
        project_directory.write(f"{shell_name}/lib/on_path.py", f"WORD = ' {shell_name}'")
        experiment_path = project_directory.write_experiment(
            model.build_side(api_key_env="SHELL_ONLY"),
            model.build_side(),
            metrics=project_directory.write_metrics(source, "local"),
        )
        results = rematch.json(
            "compare", experiment_path, cwd=project_directory.path / shell_name, SHELL_ONLY=shell_name, PYTHONPATH="lib"
        )

        assert get_metric(results, "local")["candidate"]["labels"] == {f"{shell_name} {shell_name}": 4}
        assert {call.headers.get("Authorization") for call in model.calls[-8:]} == {f"Bearer {shell_name}", None}
    assert "SHELL_ONLY, which is not set" in rematch("compare", experiment_path, status=2).stderr


def test_failed_side_exits_with_3_and_user_text_is_escaped(rematch, project_directory, models):
    unreachable_side = {
        "pipeline": "[bold]shop",
        "openai": {"base_url": f"http://127.0.0.1:{allocate_port()}", "model": "m"},
    }
    metrics = project_directory.write_metrics("def reply(conversation, case): return conversation.answer", "reply")

    process = rematch(
        "compare",
        project_directory.write_experiment(unreachable_side, models.add("\x1b[2J[/]").build_side(), metrics=metrics),
        status=3,
    )

    assert "The Candidate Failed. The first replays all failed: cannot connect to http://127.0.0.1" in process.stdout
    assert "[bold]shop" in process.stdout
    assert "\\x1b[2J[/] 4 (100%)" in process.stdout


@pytest.mark.parametrize(
    ("overrides", "expected_pattern"),
    [
        ({"repetitons": 2}, r"experiment.yaml, line \d+: repetitons: unknown field. Did you mean repetitions\?"),
        ({"dataset": "absent.jsonl"}, "There is no file .*absent.jsonl. There is no Dataset named 'absent.jsonl'"),
        ({"dataset": "late.jsonl"}, "late.jsonl, line 5001: not valid JSON"),
        ({"metrics": [{"name": "m", "code": "metrics.py:corect"}]}, "has no function 'corect'. It has: correct"),
    ],
)
def test_invalid_input_exits_with_2_and_reports_location_and_cause(
    rematch, project_directory, models, overrides, expected_pattern
):
    project_directory.write(
        "late.jsonl", "".join(json.dumps(build_case(index)) + "\n" for index in range(5000)) + "{oops\n"
    )
    model = models.add()

    process = rematch(
        "compare", project_directory.write_experiment(model.build_side(), model.build_side(), **overrides), status=2
    )

    assert re.search(expected_pattern, process.stderr)
    assert process.stdout == ""
    assert model.calls == []


def test_remote_server_is_selected_by_url_and_api_key(rematch, project, models):
    experiment_path = project.write_experiment(models.add().build_side(), models.add().build_side())
    variables = project.variables

    assert rematch.json("compare", experiment_path, **variables)["id"] == project.get("experiments")["items"][0]["id"]
    assert (
        "API key is missing or wrong"
        in rematch("compare", experiment_path, status=2, **variables | {"REMATCH_API_KEY": "no"}).stderr
    )
    unreachable_url = f"http://127.0.0.1:{allocate_port()}"
    assert (
        f"Cannot reach Rematch at {unreachable_url}"
        in rematch("compare", experiment_path, status=2, **variables | {"REMATCH_URL": unreachable_url}).stderr
    )


def test_service_reports_missing_setting(rematch):
    assert "REMATCH_DATABASE_URL: missing" in rematch("service", "replay", status=2, REMATCH_KAFKA_SERVERS="x").stderr


def test_stored_version_is_called_with_callers_api_key(rematch, project_directory, models):
    model, version = models.add(), uuid.uuid4().hex
    rematch(
        "compare",
        project_directory.write_experiment(
            models.add().build_side(), model.build_side(version, api_key_env="CALLER_KEY")
        ),
        CALLER_KEY="old",
    )

    rematch(
        "compare",
        project_directory.write_experiment(models.add().build_side(), {"pipeline": "support", "version": version}),
        "--fresh",
        CALLER_KEY="new",
    )

    assert [call.headers["Authorization"] for call in model.calls] == ["Bearer old"] * 4 + ["Bearer new"] * 4
