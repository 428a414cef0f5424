"""`cancel`, `continue`, `retry`, `rerun`, `rescore`, `change`, `rename` and `delete`."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from rematch import local_environment
from rematch.cli import run_monitor
from rematch.cli.prompts import prompt_yes_no, require_confirmation
from rematch.client import Client
from rematch.config.experiment_file import MetricsFile
from rematch.errors import ExitStatus, RematchError
from rematch.snapshots.versions import list_changes_on_disk
from rematch.submission import DefinitionRegistrar, ExperimentSubmitter
from rematch_contracts import commands
from rematch_contracts.events import CommandResult
from rematch_contracts.models.experiments import Role
from rematch_reporting import summaries
from rematch_reporting.escaping import escape_control_characters
from rematch_reporting.formatting import pluralize


def cancel_experiment(*, experiment_id: str, as_json: bool, workspace: str | None) -> None:
    client = Client.connect(workspace)
    status = client.get_experiment(experiment_id).status
    if status.is_terminal:
        print(f"There is nothing to cancel: it is {status} already.")
    else:
        client.send(commands.CancelExperiment(experiment=experiment_id))
        print("Cancelled. Calls in flight finish, and all completed results are kept.")


def rename_experiment(*, experiment_id: str, name: str, as_json: bool, workspace: str | None) -> None:
    Client.connect(workspace).send(commands.RenameExperiment(experiment=experiment_id, name=name))


def delete_experiment(*, experiment_id: str, is_confirmed: bool, as_json: bool, workspace: str | None) -> None:
    client = Client.connect(workspace)
    name = client.get_experiment(experiment_id).name
    require_confirmation(f"This deletes {name!r} and its results. Its conversations stay.", is_confirmed)
    client.send(commands.DeleteExperiment(experiment=experiment_id))


def continue_experiment(
    *, experiment_id: str, max_cost: float | None, as_json: bool, workspace: str | None
) -> ExitStatus:
    client = Client.connect(workspace)
    command = commands.ContinueExperiment(experiment=experiment_id, max_cost=max_cost)
    preview = _preview_command(client, command)
    print(summaries.format_command_result(preview), file=sys.stderr)
    _send_command(client, command, preview)
    return run_monitor.follow_run(client, experiment_id, as_json)


def retry_replays(*, experiment_id: str, as_json: bool, workspace: str | None) -> ExitStatus:
    client = Client.connect(workspace)
    command = commands.RetryFailedReplays(experiment=experiment_id)
    preview = _preview_command(client, command)
    print(f"Retrying {pluralize(preview.replays or 0, 'replay')}.", file=sys.stderr)
    _send_command(client, command, preview)
    return run_monitor.follow_run(client, experiment_id, as_json)


def rerun_evaluations(
    *, experiment_id: str, is_confirmed: bool, file: Path | None, as_json: bool, workspace: str | None
) -> ExitStatus:
    client = Client.connect(workspace)
    client, submitter = _load_file(client, file or _find_original_file(client, experiment_id))
    _register_metrics(client, experiment_id, submitter, saves=True)
    command = commands.RerunFailedEvaluations(experiment=experiment_id)
    preview = _preview_command(client, command)
    if changed_evaluators := preview.fixed_evaluators:
        options = " ".join(f"--evaluator {shlex.quote(name)}" for name in changed_evaluators)
        notice = (
            f"{', '.join(changed_evaluators)} has changed since."
            f" `rematch rescore {experiment_id} {options}` uses it on both sides."
        )
        print(escape_control_characters(notice), file=sys.stderr)
        if is_confirmed or prompt_yes_no("Rescore now?"):
            rescore = _build_rescore_command(experiment_id, changed_evaluators)
            _send_command(client, rescore, _preview_command(client, rescore), submitter)
            if set(changed_evaluators) == set(preview.evaluators or ()):  # No other Evaluator has a failure.
                return run_monitor.follow_run(client, experiment_id, as_json)
            run_monitor.wait_for_run(client, experiment_id)
            preview = _preview_command(client, command)
    print(f"Running {pluralize(preview.evaluations or 0, 'evaluation')} again.", file=sys.stderr)
    _send_command(client, command, preview, submitter)
    return run_monitor.follow_run(client, experiment_id, as_json)


def rescore_experiment(
    *,
    experiment_id: str,
    is_confirmed: bool,
    file: Path | None,
    evaluator_names: Sequence[str],
    as_json: bool,
    workspace: str | None,
) -> ExitStatus:
    client = Client.connect(workspace)
    client, submitter = _load_file(client, file or _find_original_file(client, experiment_id))
    command = _build_rescore_command(experiment_id, evaluator_names)
    inline_definitions = _register_metrics(client, experiment_id, submitter, saves=False)
    preview = _preview_command(client, command, inline_definitions)
    require_confirmation(summaries.format_command_result(preview), is_confirmed)
    _register_metrics(client, experiment_id, submitter, saves=True)
    _send_command(client, command, preview, submitter)
    return run_monitor.follow_run(client, experiment_id, as_json)


def change_side(
    *,
    experiment_id: str,
    role: Role,
    is_confirmed: bool,
    file: Path | None,
    is_recorded: bool,
    pipeline: str | None,
    version: str | None,
    as_json: bool,
    workspace: str | None,
) -> ExitStatus:
    client, submitter = _load_file(Client.connect(workspace), file)
    if version and not pipeline:  # Another version of the side's current pipeline.
        side = client.get_experiment(experiment_id).get_sides().get(role)
        pipeline = side.pipeline if side else None
    if [submitter is not None, pipeline is not None, is_recorded].count(True) != 1:
        raise RematchError("Select the new side with exactly one of --pipeline, --recorded and --file.")
    inline_registrar = DefinitionRegistrar(client, saves=False)
    selector: commands.BaselineSelector = "recorded"
    if submitter:
        selector = submitter.add_side(inline_registrar, role)
    elif pipeline:
        selector = commands.VersionSelector(pipeline=pipeline, version=version)
    command = commands.ChangeSide(experiment=experiment_id, role=role, to=selector)
    preview = _preview_command(client, command, inline_registrar.inline_definitions)
    if preview.replays:
        require_confirmation(f"That version needs {pluralize(preview.replays, 'replay')}.", is_confirmed)
        command.confirm = True
    if submitter:
        command.to = submitter.add_side(DefinitionRegistrar(client, saves=True), role)
    _send_command(client, command, preview, submitter)
    return run_monitor.follow_run(client, experiment_id, as_json)


def _find_original_file(client: Client, experiment_id: str) -> Path | None:
    """Return the experiment file that started a local Experiment, if it still exists."""
    if not client.local:
        return None
    requirements = _preview_command(client, commands.Rescore(experiment=experiment_id)).needs
    if requirements and requirements.file and Path(requirements.file).exists():
        return Path(requirements.file)
    return None


def _load_file(client: Client, file: Path | None) -> tuple[Client, ExperimentSubmitter | None]:
    """Return a client for the project directory of `file`, and a submitter of its current content."""
    if file is None:
        return client, None
    submitter = ExperimentSubmitter.from_file(file, MetricsFile)
    return client.with_project(submitter.project), submitter


def _register_metrics(
    client: Client, experiment_id: str, submitter: ExperimentSubmitter | None, *, saves: bool
) -> commands.InlineDefinitions | None:
    registrar = DefinitionRegistrar(client, saves=saves)
    if submitter:
        submitter.add_metric_group(registrar, client.get_experiment(experiment_id).metric_group)
    return registrar.inline_definitions


def _build_rescore_command(experiment_id: str, evaluator_names: Sequence[str]) -> commands.Rescore:
    """An empty `evaluator_names` selects every Evaluator."""
    selectors = [commands.EntrySelector(name=name) for name in evaluator_names]
    return commands.Rescore(experiment=experiment_id, evaluators=selectors or None)


def _preview_command(
    client: Client, command: commands.ExecutionCommand, inline_definitions: commands.InlineDefinitions | None = None
) -> CommandResult:
    return client.send(command.model_copy(update={"preview": True, "unsaved": inline_definitions}))


def _send_command(
    client: Client,
    command: commands.ExecutionCommand,
    preview: CommandResult,
    submitter: ExperimentSubmitter | None = None,
) -> None:
    """Send `command` with this process's API keys and environment, not those that started the Experiment."""
    requirements = preview.needs
    assert requirements
    is_side_change = isinstance(command, commands.ChangeSide)
    for role, snapshot in requirements.snapshots.items():
        if not is_side_change and (changed_files := list_changes_on_disk(snapshot)):
            note = summaries.format_older_code_note(role.title(), changed_files)
            note += " To run the current code, start a new Experiment."
            print(escape_control_characters(note), file=sys.stderr)
    command.secret_versions = local_environment.save_run_secrets(client, requirements.secrets)
    if submitter:
        project, file, needs_variables = submitter.project, submitter.path, submitter.needs_variables
    else:
        project, file, needs_variables = Path(requirements.project or Path.cwd()), requirements.file, is_side_change
    command.local = local_environment.capture_environment(
        client, project, file, with_variables=requirements.variables or needs_variables
    )
    client.send(command)
