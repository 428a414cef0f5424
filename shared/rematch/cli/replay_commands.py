"""`replay` and `try`: runs with one side."""

from pathlib import Path

from rematch.cli import run_monitor, transcripts
from rematch.client import Client, build_experiment_path
from rematch.config.experiment_file import PartialFile
from rematch.errors import ExitStatus
from rematch.submission import ExperimentSubmitter
from rematch_contracts.http.views import CaseDetail, Page, ScoringGrid
from rematch_contracts.models.experiments import Role


def replay_dataset(
    *,
    file: Path,
    is_preview: bool,
    is_fresh: bool,
    max_cost: float | None,
    role: Role,
    case_id: str | None,
    as_json: bool,
    workspace: str | None,
) -> ExitStatus:
    submitter = ExperimentSubmitter.from_file(file, PartialFile, max_cost)
    client = Client.connect(workspace)
    command_result = submitter.start_replay(client, role, case_id, fresh=is_fresh, preview=is_preview)
    run_monitor.print_plan(command_result, as_json)
    if (run_id := command_result.experiment) is None:
        return ExitStatus.FINISHED
    if case_id is None:
        return run_monitor.follow_run(client, run_id, as_json)
    status = run_monitor.wait_for_run(client, run_id)
    for replay in client.get(ScoringGrid, build_experiment_path(run_id, "grids", "candidate")).replays.items:
        transcripts.print_replay(replay, as_json)
    return status


def try_evaluator(
    *, file: Path, metric_name: str, role: Role, case_count: int, as_json: bool, workspace: str | None
) -> ExitStatus:
    submitter = ExperimentSubmitter.from_file(file, PartialFile)
    client = Client.connect(workspace)
    command_result = submitter.start_trial(client, metric_name, role, case_count)
    run_monitor.print_plan(command_result, as_json)
    run_id = command_result.experiment
    assert run_id
    status = run_monitor.wait_for_run(client, run_id)
    details = [client.get_test_case(run_id, row.id) for row in client.iter_case_rows(run_id)]
    if as_json:
        print(Page[CaseDetail](items=details).model_dump_json(indent=2))
    else:
        for detail in details:
            transcripts.print_case(detail)
    return status
