"""Rejects code that this server's policy denies, before any paid call. The workers check again."""

from rematch_contracts import commands
from rematch_contracts.models.catalogue import Dataset
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.sandbox.confinement import LOCAL_RUN_DENIED_MESSAGE, USER_CODE_DENIED_MESSAGE
from rematch_runtime.settings import UserCode


def check_code_policy(command: commands.Command, policy: UserCode) -> None:
    if policy != "local" and isinstance(command, commands.ExecutionCommand) and command.local:
        raise CommandRejectedError("code_refused", f"This is a shared server, and {LOCAL_RUN_DENIED_MESSAGE}.")
    if policy != "local" and isinstance(command, commands.ProjectCommand) and command.project:
        raise CommandRejectedError("invalid", "project: only the embedded stack has project directories. Leave it out.")
    if policy == "refuse" and _contains_code(command):
        raise CommandRejectedError(
            "code_refused", f"This needs Python, but {USER_CODE_DENIED_MESSAGE}. Ready-made Evaluators and judges work."
        )


async def check_scripts(uow: UnitOfWork, dataset: Dataset, policy: UserCode) -> None:
    """Check a Dataset that will be replayed. Its test cases must be indexed."""
    if policy == "refuse" and await uow.dataset_cases.has_scripts(dataset):
        raise CommandRejectedError(
            "code_refused", f"The Dataset has setup or cleanup scripts, but {USER_CODE_DENIED_MESSAGE}."
        )


def _contains_code(command: commands.Command) -> bool:
    match command:
        case commands.RegisterEvaluator():
            return bool(command.code or command.python or (command.judge and command.judge.python))
        case commands.RegisterPipelineVersion():
            return bool(command.python)
        case commands.ExecutionCommand(unsaved=commands.InlineDefinitions() as inline):
            return any(map(_contains_code, inline.pipeline_versions)) or any(map(_contains_code, inline.evaluators))
    return False
