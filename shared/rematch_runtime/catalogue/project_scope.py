"""Resolves a name among catalogue entries that belong to different project directories, or to none."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rematch_contracts.models.catalogue import SHARED_PROJECT, CatalogueEntry, PipelineVersion

E = TypeVar("E", bound=CatalogueEntry)


class AmbiguousNameError(Exception):
    def __init__(self, entries: list[E]) -> None:
        directories = ", ".join(sorted(str(entry.project) for entry in entries)[:5])
        super().__init__(
            f"Several project directories have a {entries[0].noun} named {entries[0].name!r}: {directories}."
            " Run the command in one of them, or over HTTP set `project` to one."
        )


@dataclass(frozen=True)
class ProjectScope:
    project: str | None = None
    """None for a caller that has no directory, and `SHARED_PROJECT` for the entries that belong to none."""
    is_strict: bool = False
    """Only the project's own entries and the shared ones are visible."""

    def select_entry(self, entries: list[E], *, for_update: bool = False) -> E | None:
        """Return the entry that this scope resolves to, among `entries` with the same name.

        Equal entries of several projects count as one, unless the caller will change the entry.
        """
        for candidates in self._group_by_precedence(entries, for_update):
            identities = {(entry.version, getattr(entry, "shape", None)) for entry in candidates}
            if len(candidates if for_update else identities) > 1:
                raise AmbiguousNameError(candidates)
            if candidates:
                return candidates[0]
        return None

    def _group_by_precedence(self, entries: list[E], for_update: bool) -> Iterator[list[E]]:
        shared_entries = [entry for entry in entries if not entry.project]
        project_entries = [entry for entry in entries if entry.project]
        is_pipeline = any(isinstance(entry, PipelineVersion) for entry in entries)
        if self.project is None:
            # Saving a shared Dataset, Evaluator or Metric Group demotes all others, so a current one of those is newer.
            yield shared_entries if is_pipeline else []
            yield _filter_existing(project_entries)
            yield from (project_entries, shared_entries)
            return
        yield [entry for entry in project_entries if entry.project == self.project]
        if self.is_strict or self.project == SHARED_PROJECT:
            yield shared_entries
            return
        yield shared_entries if is_pipeline else []  # The project's own model or commit is a shared entry.
        yield [entry for entry in project_entries if Path(str(entry.project)).is_relative_to(self.project)]
        yield shared_entries
        yield [entry for entry in project_entries if Path(self.project).is_relative_to(str(entry.project))]
        existing_entries = _filter_existing(project_entries)
        if not (is_pipeline or for_update):  # Another project's code is never run, and its Datasets never changed.
            yield existing_entries
        yield [entry for entry in project_entries if entry not in existing_entries]


def _filter_existing(entries: Iterable[E]) -> list[E]:
    """Drop entries whose directory no longer exists, which would make a moved project's names ambiguous."""
    return [entry for entry in entries if Path(str(entry.project)).is_dir()]
