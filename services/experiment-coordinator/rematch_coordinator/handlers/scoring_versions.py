"""Chooses the version under which each Evaluator's scores are stored and reused. See `evaluator_files`."""

import asyncio
import uuid

from rematch_contracts.base import Hash, compute_fingerprint
from rematch_contracts.models import judge_context
from rematch_contracts.models.catalogue import Dataset, Evaluator
from rematch_contracts.models.evaluators import EvaluatorDefinition, FileDigests, LocalEnvironment
from rematch_coordinator.domain.file_access_analysis import can_read_files
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.store import evaluator_files

_SCAN_BATCH_SIZE = 200


async def assign_scoring_versions(
    uow: UnitOfWork, dataset: Dataset, evaluators: list[Evaluator], local: LocalEnvironment | None
) -> list[Evaluator]:
    """Return `evaluators` with versions whose stored scores were computed from the inputs that they receive now."""
    definitions = await _load_definitions(uow, evaluators)
    if local:  # Otherwise code has no project files to read.
        evaluators = await _assign_file_versions(uow, evaluators, definitions, local)
    return await _assign_context_versions(uow, dataset, evaluators, definitions)


async def _assign_context_versions(
    uow: UnitOfWork, dataset: Dataset, evaluators: list[Evaluator], definitions: dict[Hash, EvaluatorDefinition]
) -> list[Evaluator]:
    """Exclude the scores of judges that received less of `dataset` than they do now. See `compute_context_version`."""
    prompts_by_version = {
        definition.compute_version(): definition.judge.prompt for definition in definitions.values() if definition.judge
    }
    judge_versions = prompts_by_version.keys() & {evaluator.version for evaluator in evaluators}
    outdated_versions = {
        version for version in judge_versions if judge_context.has_placeholders(prompts_by_version[version])
    }
    if outdated_versions != judge_versions and await _has_judge_context(uow, dataset):
        outdated_versions = judge_versions
    return _replace_versions(
        evaluators, {version: judge_context.compute_context_version(version) for version in outdated_versions}
    )


async def _has_judge_context(uow: UnitOfWork, dataset: Dataset) -> bool:
    async for entries in uow.content.iter_manifests(dataset):
        for start in range(0, len(entries), _SCAN_BATCH_SIZE):
            batch = entries[start : start + _SCAN_BATCH_SIZE]
            bodies = await uow.content.load_with_buffer({entry.content for entry in batch})
            if any(map(judge_context.has_context, bodies.values())):
                return True
    return False


async def _assign_file_versions(
    uow: UnitOfWork, evaluators: list[Evaluator], definitions: dict[Hash, EvaluatorDefinition], local: LocalEnvironment
) -> list[Evaluator]:
    """Give each Evaluator that can read files a scoring version that matches the project's files as they are now.

    An Evaluator whose scoring version still matches keeps it.
    """
    scoring_versions: dict[Hash, Hash] = {}
    for evaluator in evaluators:
        definition = definitions[evaluator.definition]
        if evaluator.version not in scoring_versions and can_read_files(definition):
            scoring_versions[evaluator.version] = await _choose_scoring_version(
                uow, definition.compute_version(), evaluator.version, local
            )
    return _replace_versions(evaluators, scoring_versions)


def _replace_versions(evaluators: list[Evaluator], scoring_versions: dict[Hash, Hash]) -> list[Evaluator]:
    return [
        entry.model_copy(update={"version": scoring_versions.get(entry.version, entry.version)}) for entry in evaluators
    ]


async def _load_definitions(uow: UnitOfWork, evaluators: list[Evaluator]) -> dict[Hash, EvaluatorDefinition]:
    bodies = await uow.content.load_with_buffer({evaluator.definition for evaluator in evaluators})
    return {content_hash: EvaluatorDefinition.model_validate_json(body) for content_hash, body in bodies.items()}


async def _choose_scoring_version(
    uow: UnitOfWork, version: Hash, current_version: Hash, local: LocalEnvironment
) -> Hash:
    if current_version not in (version, judge_context.compute_context_version(version)):
        files = await uow.evaluator_files.load_digests([current_version])
        if not files or await _matches_project(files[current_version], local):
            return current_version
    excluded_versions = await _find_versions_in_use_elsewhere(uow, local.project)
    for scoring_version in await uow.evaluator_files.list_scoring_versions(version):
        if scoring_version not in excluded_versions:
            files = await uow.evaluator_files.load_digests([scoring_version])
            if await _matches_project(files[scoring_version], local):
                return scoring_version
    return compute_fingerprint(version, uuid.uuid4().hex)


async def _matches_project(files: FileDigests, local: LocalEnvironment) -> bool:
    return await asyncio.to_thread(evaluator_files.matches_files, files.digests, local.project, local.directory)


async def _find_versions_in_use_elsewhere(uow: UnitOfWork, project: str) -> set[Hash]:
    """Return the versions that other projects' Experiments are using. They may still read files that differ here."""
    plans = [experiment.plan for experiment in await uow.experiments.list_active()]
    return {evaluator.version for plan in plans if plan.project != project for evaluator in plan.evaluators}


async def import_file_digests(uow: UnitOfWork, files_by_version: dict[Hash, FileDigests]) -> set[Hash]:
    """Store a bundle's digests. Return the scoring versions that this stack has used with other file content."""
    stored = await uow.evaluator_files.load_digests(files_by_version)
    conflicting_versions = {
        version
        for version, files in stored.items()
        if any(files.digests.get(key, digest) != digest for key, digest in files_by_version[version].digests.items())
    }
    for version in files_by_version.keys() - conflicting_versions:
        await uow.evaluator_files.add_digests(version, files_by_version[version])
    return conflicting_versions
