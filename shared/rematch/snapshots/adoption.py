"""Decides whether a project may take over a named Python version that it did not register.

An equal name proves nothing, since unrelated projects use the same names. A project that has moved, or another checkout
of it, is recognized by its code.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rematch.client import Client
from rematch.snapshots.changes import list_changed_files
from rematch_contracts.http.views import EntryView, ExperimentView, Page
from rematch_runtime.snapshots.files import identify_content
from rematch_runtime.snapshots.reachability import dump_reachable_code
from rematch_runtime.snapshots.store import READ, Manifest, SnapshotStore


@dataclass
class ProjectCode:
    """The code on disk of one Python side."""

    store: SnapshotStore
    manifest: Manifest
    function: str
    source_files: Collection[str]
    input_files: Collection[str]

    def is_equal_to(self, entry: EntryView) -> bool:
        """Return whether all that the version `entry` has read is equal here, apart from functions it cannot reach."""
        store, accesses = self.store, self._read_accesses(entry)
        if not (accesses and entry.snapshot and store.get_object_path(entry.snapshot.manifest).exists()):
            return False
        old_manifest = replace(store.load_manifest(entry.snapshot.manifest), project=self.manifest.project)
        modules = {path for operation, path, _ in accesses if operation == READ and path.endswith(".py")}
        modules = modules.union(self.source_files) & old_manifest.files.keys() & self.manifest.files.keys()
        if not modules.issuperset(list_changed_files(store, old_manifest, self.manifest, accesses, self.input_files)):
            return False
        try:
            return self._dump_code(old_manifest, modules) == self._dump_code(self.manifest, modules)
        except (SyntaxError, ValueError):
            return False

    def rebase_accesses(self, entry: EntryView) -> list[list[str]]:
        """Return the access log of `entry`, with the content that its files have here."""
        return [
            [operation, path, identify_content(self.manifest.to_absolute(path)) if operation == READ else content_id]
            for operation, path, content_id in self._read_accesses(entry)
        ]

    def _read_accesses(self, entry: EntryView) -> list[list[str]]:
        return self.store.open_access_log(entry.snapshot.access_log).read_new_records() if entry.snapshot else []

    def _dump_code(self, manifest: Manifest, modules: Collection[str]) -> dict[str, list[str]]:
        sources = {path: self.store.get_object_path(manifest.files[path]).read_bytes() for path in modules}
        return dump_reachable_code(sources, self.function.partition(":")[2].partition(".")[0])


def find_adoptable_entry(client: Client, entries: list[EntryView], digest: str) -> EntryView | None:
    """Return the item of `entries`, all from other projects, that the client may adopt although the code differs."""
    for entry in entries:
        if _is_from_former_path(client, entry, digest) if entry.project else _is_unclaimed(client, entry, entries):
            return entry
    return None


def _is_from_former_path(client: Client, entry: EntryView, digest: str) -> bool:
    """Return whether the directory of `entry` is gone, and last ran the code that has `digest`."""
    if Path(str(entry.project)).exists():
        return False
    versions = client.get(Page[EntryView], "pipeline-versions", name=entry.name, limit=500).items
    snapshots = (version.snapshot for version in versions if version.project == entry.project and version.snapshot)
    return (latest := next(snapshots, None)) is not None and latest.digest == digest


def _is_unclaimed(client: Client, shared: EntryView, entries: list[EntryView]) -> bool:
    """Return whether `shared`, which came from a bundle, HTTP or release 0.1, belongs to no other project.

    `entries` are all that have its name and version.
    """
    claimants = [entry.project for entry in entries if entry.project and entry.origin == shared.origin]
    if claimants and not shared.snapshot:  # A bundle, in contrast, is imported anew for each checkout.
        return False
    owners = {entry.project for entry in entries}
    producers = {project for project in _find_producing_projects(client, shared) if project not in owners}
    return not any(Path(project).exists() for project in {*claimants, *producers} - {str(client.project)})


def _find_producing_projects(client: Client, entry: EntryView) -> Iterator[str]:
    """Yield the project of each Experiment that replayed a version with the name of `entry`."""
    cursor = None
    while True:
        page = client.get(Page[ExperimentView], "experiments", limit=500, cursor=cursor)
        for experiment in page.items:
            for side in experiment.get_sides().values():
                if (
                    experiment.project
                    and side.replayed
                    and (side.pipeline, side.version) == (entry.name, entry.version)
                ):
                    yield experiment.project
        if (cursor := page.next_cursor) is None:
            return
