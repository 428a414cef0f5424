"""Turns a side of an experiment file into a pipeline version."""

import os
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rematch.client import Client
from rematch.config.experiment_file import Side
from rematch.config.python_code import find_function_sources
from rematch.errors import Refused, RematchError
from rematch.snapshots import adoption, manifests, retention
from rematch.snapshots.changes import identify_changed_external_files, list_changed_files, list_differing_paths
from rematch.snapshots.revisions import resolve_ref
from rematch_contracts.base import compute_fingerprint
from rematch_contracts.commands import MAX_CHANGED_FILES, RegisterPipelineVersion, VersionSelector
from rematch_contracts.http.views import EntryView, Page
from rematch_contracts.models.catalogue import SHARED_PROJECT
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.experiments import Role
from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_importers.errors import InvalidFileError
from rematch_reporting.summaries import format_file_names
from rematch_runtime.snapshots.files import identify_content
from rematch_runtime.snapshots.git import GitError
from rematch_runtime.snapshots.store import READ, Manifest, SnapshotStore
from rematch_stack.embedded.stack_directory import StackDirectory


@dataclass
class ResolvedVersion:
    selector: VersionSelector
    registration: RegisterPipelineVersion | None = None
    """None for a version that is registered already."""


def open_store() -> SnapshotStore:
    return SnapshotStore(StackDirectory.from_environment().private_directory / "snapshots")


def list_changes_on_disk(snapshot: CodeSnapshot) -> list[str]:
    """Return the files that the version has read, and that differ in its project directory."""
    store = open_store()
    if snapshot.commit or not store.get_object_path(snapshot.manifest).exists():
        return []
    manifest = store.load_manifest(snapshot.manifest)
    accesses = store.open_access_log(snapshot.access_log).read_new_records()
    if not accesses and manifest.entry_file in manifest.files:  # Its import failed.
        accesses = [[READ, path, object_id] for path, object_id in manifest.files.items() if path.endswith(".py")]
    return list_changed_files(store, manifest, manifest, accesses, ())[:MAX_CHANGED_FILES]


def _generate_version_name() -> str:
    return f"run-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}"


class VersionResolver:
    def __init__(
        self, project: Path, sides: dict[Role, Side], input_files: list[Path], dataset_file: Path | None = None
    ) -> None:
        """`input_files` are the experiment file, `dataset_file` and the Evaluators' sources."""
        self._project, self._sides, self._store = project, sides, open_store()
        self._input_files = {os.path.relpath(file.resolve(), project) for file in input_files}
        self._dataset_file = dataset_file.resolve() if dataset_file else None
        self._commits: dict[Role, tuple[Path, str]] = {}
        self.code_hashes: dict[Role, str] = {}
        """For each Python side that was resolved, a hash that changes when its commit or a project file does."""

    def resolve_refs(self) -> None:
        if not self._commits:
            self._commits = {
                role: resolve_ref(self._project, side.git) for role, side in self._sides.items() if side.git
            }

    def resolve(self, client: Client, role: Role, *, allow_identical: bool = False) -> ResolvedVersion:
        side = self._sides[role]
        if (endpoint_config := side.get_endpoint_config()) is None:
            selector = VersionSelector(pipeline=side.pipeline, version=side.version)
            if client.local and (entry := self._find_entry(client, side)) and entry.snapshot:
                selector.changed_files = list_changes_on_disk(entry.snapshot)
            return ResolvedVersion(selector)
        if side.git:
            self.resolve_refs()
        version = side.version or _generate_version_name()
        # Under one name, both sides would share their conversations and show no noise.
        if side.git and not (allow_identical and role == "candidate" and self._has_equal_commit_versions()):
            version = self._get_commit_version(role)
        selector = VersionSelector(pipeline=side.pipeline, version=version)
        registration = RegisterPipelineVersion(
            pipeline=side.pipeline,
            version=version,
            description=side.description or _describe_ref(side),
            **endpoint_config.to_provider_kwargs(),
        )
        if side.python and client.local:
            selector.changed_files = self._attach_snapshot(client, role, side.python.function, registration)
            if side.version and registration.snapshot:
                retention.pin_snapshot(self._store, registration.snapshot)
        return ResolvedVersion(selector, registration)

    def _get_commit_version(self, role: Role) -> str:
        """One commit can be called with several settings, and from several project directories."""
        (repository, commit), endpoint_config = self._commits[role], self._sides[role].get_endpoint_config()
        assert endpoint_config
        settings_hash = compute_fingerprint(
            endpoint_config.get_answer_settings(), str(self._project.relative_to(repository))
        )
        if shared_files := self._sides[role].shared_files:
            settings_hash = compute_fingerprint(settings_hash, shared_files)
        if changed_files := identify_changed_external_files(self._store, str(self._project), commit):
            settings_hash = compute_fingerprint(settings_hash, changed_files)
        return f"{commit[:12]}-{settings_hash[:6]}"

    def _has_equal_commit_versions(self) -> bool:
        versions = {(self._sides[role].pipeline, self._get_commit_version(role)) for role in self._commits}
        return len(self._commits) > len(versions)

    def _list_entries(self, client: Client, side: Side) -> dict[str, EntryView]:
        """Return the registered versions with the side's name, by project."""
        if side.version is None:
            return {}
        page = client.get(Page[EntryView], "pipeline-versions", name=side.pipeline, version=side.version, limit=500)
        return {entry.project or SHARED_PROJECT: entry for entry in page.items}

    def _find_entry(self, client: Client, side: Side) -> EntryView | None:
        entries = self._list_entries(client, side)
        return entries.get(str(self._project)) or entries.get(SHARED_PROJECT)

    def _attach_snapshot(
        self, client: Client, role: Role, function: str, registration: RegisterPipelineVersion
    ) -> list[str]:
        """Set the snapshot of `registration`, and return the files in which it differs from the disk."""
        side, store = self._sides[role], self._store
        manifest, source_files = self._build_manifest(role, function)
        self.code_hashes[role] = compute_fingerprint(
            manifest.commit, manifest.files, sorted(filter(None, manifest.links.values()))
        )
        try:
            digest = manifests.compute_digest(manifest, self._input_files - source_files)
        except GitError as error:
            raise RematchError(f"git: {side.git} cannot be read: {error}") from None
        config_hash = compute_fingerprint(registration.to_base_model(EndpointConfig).get_answer_settings())
        manifest.shared_files = side.shared_files
        manifest.writer_id = compute_fingerprint(config_hash, side.pipeline, side.version or digest)
        retention.store_code(store, manifest, source_files, self._input_files)
        # A commit is the same code in every project, so there is no entry to compare with or to adopt.
        entries = {} if side.git else self._list_entries(client, side)
        entry = entries.get(str(self._project))
        inherited_accesses: list[list[str]] = []
        if entry is None:
            other_entries = [other for other in entries.values() if other.shape == config_hash]
            code = adoption.ProjectCode(store, manifest, function, source_files, self._input_files)
            if equal_entry := next(filter(code.is_equal_to, other_entries), None):
                registration.adopts, inherited_accesses = (
                    equal_entry.project or SHARED_PROJECT,
                    code.rebase_accesses(equal_entry),
                )
            elif entry := adoption.find_adoptable_entry(client, other_entries, digest):
                registration.adopts = entry.project or SHARED_PROJECT
        registered_snapshot = entry.snapshot if entry else None
        access_log_id = registered_snapshot.access_log if registered_snapshot else None
        current_snapshot = CodeSnapshot(
            store=str(store.directory),
            manifest=store.add_manifest(manifest),
            access_log=access_log_id or manifest.commit or uuid.uuid4().hex,
            digest=digest,
            commit=manifest.commit,
        )
        access_log = store.open_access_log(current_snapshot.access_log)
        registration.replaces_manifest = registered_snapshot.manifest if registered_snapshot else None
        if entry is None:
            access_log.append(*inherited_accesses)
            registration.snapshot = current_snapshot
            return []
        if not (
            registered_snapshot
            and access_log.path.exists()
            and store.get_object_path(registered_snapshot.manifest).exists()
        ):
            # The version comes from a release without snapshots, from HTTP, or from another machine.
            if registered_snapshot and registered_snapshot.digest != digest:
                return self._check_role(role, ["project files"])
            if registered_snapshot or not self._is_ambiguous_baseline(role):
                access_log.append(
                    *([READ, path, identify_content(manifest.to_absolute(path))] for path in source_files)
                )
                registration.snapshot = current_snapshot
            return []
        accesses = access_log.read_new_records()
        if not accesses:  # No function was imported under this name, so it has no conversations.
            registration.snapshot = current_snapshot
            return []
        old_manifest = replace(
            store.load_manifest(registered_snapshot.manifest), project=manifest.project, shared_files=side.shared_files
        )
        changed_files = list_changed_files(store, old_manifest, manifest, accesses, self._input_files)
        # A Candidate adopts changes to files that it has not read yet. A Baseline keeps its whole snapshot.
        if role == "candidate" and list_differing_paths(store, old_manifest, manifest, self._input_files):
            registration.snapshot = current_snapshot
        else:
            location = {"store": current_snapshot.store, "manifest": store.add_manifest(old_manifest)}
            registration.snapshot = registered_snapshot.model_copy(update=location)
        return self._check_role(role, changed_files[:MAX_CHANGED_FILES])

    def _build_manifest(self, role: Role, function: str) -> tuple[Manifest, set[str]]:
        """Also return the project files that the function's module imports."""
        sources = None
        if role in self._commits:
            manifest = manifests.build_commit_manifest(self._project, *self._commits[role])
            manifest.external_files = identify_changed_external_files(
                self._store, manifest.project, self._commits[role][1]
            )
            with suppress(InvalidFileError):  # A syntax error in the working tree does not affect the commit.
                sources = find_function_sources(self._project, function)
        else:
            retention.delete_expired_files(self._store)
            sources = find_function_sources(self._project, function)
            manifest = manifests.build_working_tree_manifest(self._store, self._project, sources, self._dataset_file)
        source_files = sources.files if sources else []
        return manifest, {manifest.to_relative(file) for file in source_files}

    def _is_ambiguous_baseline(self, role: Role) -> bool:
        """Return whether the function on disk is the Candidate's, and so not known to be this Baseline's."""
        candidate = self._sides.get("candidate")
        return role == "baseline" and candidate is not None and candidate.python == self._sides[role].python

    def _check_role(self, role: Role, changed_files: list[str]) -> list[str]:
        """Return `changed_files` for a Baseline. A Candidate with changed files is rejected."""
        side = self._sides[role]
        if changed_files and role == "candidate":
            raise Refused(
                f"The code of version {side.version!r} of {side.pipeline!r} has changed since its conversations were"
                f" replayed: {format_file_names(changed_files)}. Give the Candidate a new version name, or remove"
                " `version` to run the code as it is each time.",
                "version_taken",
            )
        return changed_files


def _describe_ref(side: Side) -> str:
    return f"git {side.git}" if side.git else ""
