"""Turns an experiment file into commands: registers its definitions at their current content, and starts a run."""

import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

from rematch import local_environment
from rematch.client import Client
from rematch.config import functions
from rematch.config.experiment_file import ExperimentFile, Metric, MetricsFile, Side, read_file
from rematch.config.python_code import compute_source_fingerprint, read_code
from rematch.errors import Refused, RematchError
from rematch.snapshots.revisions import read_revision
from rematch.snapshots.versions import ResolvedVersion, VersionResolver
from rematch_contracts import commands
from rematch_contracts.base import compute_fingerprint
from rematch_contracts.commands import BaselineSelector, EntrySelector, VersionSelector
from rematch_contracts.events import CommandResult
from rematch_contracts.http.views import EntryView, Page
from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.experiments import ROLES, Role
from rematch_contracts.models.sessions import SessionSelector
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.errors import EmptyFileError
from rematch_reporting.escaping import escape_control_characters

_PREVALIDATED_CASE_COUNT = 1000
_MAX_NAME_LENGTH = 200


class DefinitionRegistrar:
    """Saves definitions in the workspace if `saves`, and otherwise collects them in `inline_definitions`."""

    def __init__(self, client: Client, *, saves: bool) -> None:
        self.client = client
        self.inline_definitions = None if saves else commands.InlineDefinitions()

    def add(self, entry: commands.SaveDataset | commands.RegisterEvaluator | commands.SaveMetricGroup) -> EntrySelector:
        if self.inline_definitions is None:
            # Select it by version, since another command may reuse the name before the run starts.
            return EntrySelector.model_validate(self.client.send(entry), from_attributes=True)
        match entry:
            case commands.SaveDataset():
                self.inline_definitions.dataset = entry
            case commands.RegisterEvaluator():
                self.inline_definitions.evaluators.append(entry)
            case commands.SaveMetricGroup():
                self.inline_definitions.metric_group = entry
        return EntrySelector(name=entry.name)

    def add_version(self, version: ResolvedVersion) -> VersionSelector:
        if version.registration and self.inline_definitions is not None:
            self.inline_definitions.pipeline_versions.append(version.registration)
        elif version.registration:
            self.client.send(version.registration)
        return version.selector


class ExperimentSubmitter:
    """The constructor reads and validates the local inputs, so that most errors are raised before a stack starts."""

    def __init__(
        self, file: MetricsFile, project: Path, path: Path | None = None, cases: Iterable[TestCase] | None = None
    ) -> None:
        """With `cases`, `file.dataset` is the name to store them under."""
        self.path = str(path.absolute()) if path else None
        self.project = project.resolve()
        self._file = file
        self._secret_versions: list[str] = []
        self._metrics = [] if isinstance(file.metrics, str) else file.metrics
        self._evaluators = [_build_evaluator(self.project, metric) for metric in self._metrics]
        sides = {role: getattr(file, role) for role in ROLES}
        self._sides: dict[Role, Side] = {role: side for role, side in sides.items() if isinstance(side, Side)}

        input_files = [self.project / name for entry in self._evaluators if entry.code for name in entry.code.files]
        if path:
            input_files.append(path)
        dataset_file = self.project / Path(file.dataset).expanduser() if file.dataset else None
        if dataset_file:
            input_files.append(dataset_file)
        self._version_resolver = VersionResolver(self.project, self._sides, input_files, dataset_file)
        if isinstance(file, ExperimentFile):
            self._version_resolver.resolve_refs()

        self._dataset_name = file.dataset or ""
        if cases is None and file.dataset:
            dataset_path = project / Path(file.dataset).expanduser()
            if dataset_path.exists():
                cases, self._dataset_name = DatasetReader(dataset_path, file.reading), dataset_path.stem
        self._reader = cases if isinstance(cases, DatasetReader) else None
        self._cases: Iterator[TestCase] | None = None
        self._has_scripts = bool(file.dataset) and cases is None  # A stored Dataset may have scripts.
        if cases is not None:
            cases = self._detect_scripts(cases)
            try:
                self._cases = chain(list(islice(cases, _PREVALIDATED_CASE_COUNT)), cases)
            except EmptyFileError as error:
                raise Refused(f"{error}. Add at least one test case.", "empty_dataset") from None

    @classmethod
    def from_file(cls, path: Path, file_type: type[MetricsFile], max_cost: float | None = None) -> Self:
        return cls(read_file(path, file_type, max_cost), path.parent, path)

    def start(self, client: Client, *, fresh: bool = False, preview: bool = False) -> CommandResult:
        """Start or preview the two-sided Experiment."""
        self._save_secrets(client, self._sides.values(), self._evaluators, preview)
        registrar = DefinitionRegistrar(client.with_project(self.project), saves=not preview)
        return self._send_command(registrar, self.build_start_command(registrar, fresh=fresh, preview=preview))

    def build_start_command(
        self, registrar: DefinitionRegistrar, *, fresh: bool, preview: bool
    ) -> commands.StartExperiment:
        """Add all of the file's definitions to `registrar`, and return the command that runs them."""
        file = self._file
        assert isinstance(file, ExperimentFile)
        with ThreadPoolExecutor() as executor:  # Overlaps the round trips, which are slow on a busy server.
            group_future = executor.submit(self.add_metric_group, registrar)
            candidate_future = executor.submit(self._add_version, registrar, "candidate")

            def add_baseline() -> BaselineSelector:
                if not (isinstance(file.baseline, Side) and file.baseline.git):
                    candidate_future.result()  # The Baseline may refer to the Candidate's registration.
                return self.add_side(registrar, "baseline")

            baseline_future = executor.submit(add_baseline)
            dataset = self._add_dataset(registrar)
            metric_group = group_future.result()
            candidate, baseline = candidate_future.result(), baseline_future.result()
        return commands.StartExperiment(
            **self._build_start_fields(dataset, fresh, preview, metric_group.version),
            metric_group=metric_group,
            candidate=candidate,
            baseline=baseline,
            gates=file.gates,
            stop_early=file.stop_early,
            cluster_by=file.cluster_by,
            allow_identical=file.allow_identical,
        )

    def start_replay(
        self, client: Client, role: Role, case_id: str | None, *, fresh: bool, preview: bool
    ) -> CommandResult:
        """Start a Replay Suite on the side `role`, or a replay of only the test case `case_id`."""
        if role not in self._sides:
            raise RematchError(f"The file's {role} is not a pipeline version, so it cannot be replayed.")
        self._save_secrets(client, [self._sides[role]], [], preview)
        registrar = DefinitionRegistrar(client.with_project(self.project), saves=not preview)
        dataset = self._add_dataset(registrar)
        version = self._add_version(registrar, role)
        if case_id is None:
            fields = self._build_start_fields(dataset, fresh, preview, role)
            return self._send_command(registrar, commands.StartReplaySuite(**fields, pipeline=version))
        command = commands.StartReplay(
            pipeline=version, dataset=dataset, test_case=case_id, mode=self._file.explicit_mode, preview=preview
        )
        return self._send_command(registrar, command)

    def start_trial(self, client: Client, metric_name: str, role: Role, case_count: int) -> CommandResult:
        """Run one Evaluator, without saving it, on `case_count` conversations of the side `role`."""
        evaluators = {evaluator.name: evaluator for evaluator in self._evaluators}
        if metric_name not in evaluators:
            raise RematchError(f"The file has no metric {metric_name!r}. It has: {', '.join(evaluators)}.")
        side = self._sides.get(role)
        self._save_secrets(client, [side] if side else [], [evaluators[metric_name]], preview=False)
        registrar = version_registrar = DefinitionRegistrar(client.with_project(self.project), saves=False)
        if side and (side.version or side.git):
            # The trial stores conversations under the version's name, which must stay bound to these settings.
            version_registrar = DefinitionRegistrar(registrar.client, saves=True)
        command = commands.TryEvaluator(
            evaluator=registrar.add(evaluators[metric_name]),
            dataset=self._add_dataset(registrar),
            conversations=self.add_side(version_registrar, role),
            test_cases=case_count,
            mode=self._file.explicit_mode,
        )
        return self._send_command(registrar, command)

    def start_session_scoring(
        self, client: Client, sessions: SessionSelector, *, fresh: bool, preview: bool
    ) -> CommandResult:
        self._save_secrets(client, [], self._evaluators, preview)
        registrar = DefinitionRegistrar(client.with_project(self.project), saves=not preview)
        command = commands.StartRun(
            name=self._file.name,
            metric_group=self.add_metric_group(registrar),
            sessions=sessions,
            fresh=fresh,
            preview=preview,
            max_cost=self._file.max_cost,
        )
        return self._send_command(registrar, command)

    def add_side(self, registrar: DefinitionRegistrar, role: Role) -> BaselineSelector:
        return self._add_version(registrar, role) if role in self._sides else "recorded"

    def add_metric_group(self, registrar: DefinitionRegistrar, name: str | None = None) -> EntrySelector:
        if isinstance(self._file.metrics, str):
            return EntrySelector(name=self._file.metrics)
        with ThreadPoolExecutor() as executor:
            members = list(executor.map(registrar.add, self._evaluators))
        return registrar.add(commands.SaveMetricGroup(name=name or self._file.name, evaluators=members))

    @property
    def needs_variables(self) -> bool:
        """True if any of the run's code may read the caller's environment. A stored entry is assumed to."""
        return (
            self._has_scripts
            or self._references_stored_entries
            or any(side.python for side in self._sides.values())
            or any(metric.env or metric.python or (metric.judge and metric.judge.python) for metric in self._metrics)
        )

    @property
    def _references_stored_entries(self) -> bool:
        return isinstance(self._file.metrics, str) or any(not side.list_providers() for side in self._sides.values())

    def _detect_scripts(self, cases: Iterable[TestCase]) -> Iterator[TestCase]:
        for case in cases:
            self._has_scripts |= case.has_scripts
            yield case

    def _add_version(self, registrar: DefinitionRegistrar, role: Role) -> VersionSelector:
        version = self._version_resolver.resolve(registrar.client, role, allow_identical=self._file.allow_identical)
        return registrar.add_version(version)

    def _add_dataset(self, registrar: DefinitionRegistrar) -> EntrySelector:
        assert self._file.dataset
        if self._cases is None:
            if self._file.sequential:
                raise RematchError("sequential is for a Dataset file. A stored Dataset uses its saved setting.")
            if self._file.reading and self._file.reading.model_dump(exclude_defaults=True):
                raise RematchError(f"import is for a Dataset file, and there is no file {self._file.dataset}.")
            return EntrySelector(name=self._file.dataset[-_MAX_NAME_LENGTH:])
        chunk_ids = registrar.client.upload(self._cases)
        for warning in self._reader.summary.warnings if self._reader else ():
            print(escape_control_characters(f"{self._file.dataset}: {warning}"), file=sys.stderr)
        command = commands.SaveDataset(
            name=self._dataset_name[:_MAX_NAME_LENGTH],
            chunks=chunk_ids,
            sequential=self._file.sequential,
            cluster_by=self._reader.summary.cluster_by if self._reader else None,
        )
        return registrar.add(command)

    def _build_start_fields(
        self, dataset: EntrySelector, fresh: bool, preview: bool, discriminator: str | None
    ) -> dict[str, Any]:
        """`discriminator` distinguishes runs of one file that must not re-attach to each other."""
        file, code_hashes = self._file, self._version_resolver.code_hashes
        attach_key = compute_fingerprint(
            file.model_dump(mode="json"), str(self.project), code_hashes, dataset.version, fresh, discriminator
        )
        return {
            "name": file.name,
            "dataset": dataset,
            "repetitions": file.repetitions,
            "mode": file.explicit_mode,
            "max_cost": file.max_cost,
            "fresh": fresh,
            "preview": preview,
            "attach_key": attach_key,
        }

    def _save_secrets(
        self, client: Client, sides: Iterable[Side], evaluators: list[commands.RegisterEvaluator], preview: bool
    ) -> None:
        """Save the API keys of `sides` and `evaluators`. Raises if a remote server would have to run Python code."""
        optional_configs = [side.get_endpoint_config() for side in sides]
        optional_configs += [evaluator.build_definition().judge for evaluator in evaluators]
        endpoint_configs = [config for config in optional_configs if config]
        if not client.local and any(config.python for config in endpoint_configs):
            raise RematchError(
                "A server cannot run your function. Serve it with `rematch serve`, and call that with `http:`."
            )
        if not preview:
            references = (config.get_secret_reference() for config in endpoint_configs)
            self._secret_versions = local_environment.save_run_secrets(client, references)

    def _send_command(self, registrar: DefinitionRegistrar, command: commands.ExecutionCommand) -> CommandResult:
        client = registrar.client
        command.unsaved = registrar.inline_definitions
        if isinstance(command, commands.StartCommand):
            command.revision = read_revision(self.project)
        with_variables = self.needs_variables and not command.preview
        command.local = local_environment.capture_environment(
            client, self.project, self.path, with_variables=with_variables
        )
        command.secret_versions = list(self._secret_versions)
        try:
            if not command.preview and self._references_stored_entries:
                # Only the plan names the secrets that stored entries need.
                plan = client.send(command.model_copy(update={"preview": True})).plan
                assert plan
                entries = [*(side.pipeline for side in plan.sides.values() if side.to_replay), *plan.evaluators]
                references = (entry.secret for entry in entries if entry)
                command.secret_versions += local_environment.save_run_secrets(client, references)
            return client.send(command)
        except Refused as error:
            if error.code == "unknown_name" and self._is_dataset_missing(client, command):
                raise RematchError(f"There is no file {self.project / self._dataset_name}. {error}") from None
            raise

    def _is_dataset_missing(self, client: Client, command: commands.ExecutionCommand) -> bool:
        """Return True if `command` uses the file's `dataset`, and that is neither a file nor a stored Dataset."""
        if self._cases is not None or isinstance(command, commands.StartRun):
            return False
        return not client.get(Page[EntryView], "datasets", name=self._dataset_name[-_MAX_NAME_LENGTH:], limit=1).items


def _build_evaluator(project: Path, metric: Metric) -> commands.RegisterEvaluator:
    if metric.code is None:
        python = (metric.judge or metric).python
        source_hash = compute_source_fingerprint(project, python.function) if python else None
        return metric.to_command().model_copy(update={"depends_on": source_hash})
    if isinstance(metric.code, str):
        file, _, function_name = metric.code.rpartition(":")
        code = read_code(project, file, function_name)
    else:
        code = functions.serialize_function(metric.code, metric.name, project)
    code.timeout = metric.timeout or code.timeout
    code.env = metric.env
    code.options = metric.options
    # Truncated, so that the hash distinguishes values without revealing one.
    environment_hash = compute_fingerprint([os.environ.get(name) for name in metric.env])[:8] if metric.env else None
    return commands.RegisterEvaluator(
        name=metric.name,
        code=code,
        per=metric.per,
        depends_on=environment_hash,
        score_incomplete=metric.score_incomplete,
        labels=metric.labels,
        range=metric.range,
    )
