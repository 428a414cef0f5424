"""Catalogue entries that a preview or a trial defines inline. They are validated as usual, but never saved."""

from rematch_contracts import commands
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.handlers import catalogue, datasets
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def register_inline_definitions(
    uow: UnitOfWork, command: commands.ExecutionCommand, definitions: commands.InlineDefinitions
) -> None:
    if not (command.preview or isinstance(command, commands.TryEvaluator)):
        raise CommandRejectedError(
            "invalid", "unsaved: only for a preview or a trial. Send each definition as a separate command first."
        )
    uow.inline_entries = {}
    for version in definitions.pipeline_versions:
        await catalogue.register_pipeline_version(uow, version)
    for evaluator in definitions.evaluators:
        await catalogue.register_evaluator(uow, evaluator)
    if definitions.metric_group:
        await catalogue.save_metric_group(uow, definitions.metric_group)
    if definitions.dataset:
        await datasets.save_dataset(uow, definitions.dataset, retain_uploads=not command.preview)
