"""`import`, `add`, `edit`, `remove`, `erase`, `export`, `bundle` and `unbundle`."""

import json
import sys
from collections import Counter, deque
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rematch.cli.parameters import drop_unset_options
from rematch.cli.prompts import require_confirmation
from rematch.client import Client
from rematch.errors import RematchError
from rematch_contracts import commands
from rematch_contracts.http.views import EntryView, Page
from rematch_contracts.models.catalogue import SHARED_PROJECT
from rematch_contracts.models.experiments import Role
from rematch_contracts.models.imports import ImportOptions, ImportResult
from rematch_contracts.models.sessions import SessionSelector
from rematch_importers import bundles
from rematch_importers.dataset_reader import DatasetReader
from rematch_reporting import summaries
from rematch_reporting.escaping import escape_control_characters

_OUTCOME_LABELS = {"known": "there already", "erased": "left out, having been erased"}


def import_file(
    *,
    file: Path,
    dataset: str | None,
    is_dry_run: bool,
    should_replace: bool,
    as_json: bool,
    workspace: str | None,
    **import_options: Any,
) -> None:
    reader = DatasetReader(file, ImportOptions(**drop_unset_options(import_options)))
    counts = None
    if is_dry_run:
        deque(reader, maxlen=0)
    else:
        cases = iter(reader)
        first_cases = list(islice(cases, 1))  # An unreadable file raises here, before a stack is started.
        client = Client.connect(workspace)
        chunk_ids = client.upload(chain(first_cases, cases))
        command = commands.ImportTestCases(
            chunks=chunk_ids, dataset=dataset, replace=should_replace, cluster_by=reader.summary.cluster_by
        )
        counts = client.send(command).counts
        _warn_of_duplicate_name(client, dataset)
    result = ImportResult(**dict(reader.summary), counts=counts)
    if as_json:
        return print(result.model_dump_json(indent=2))
    print(escape_control_characters(summaries.format_import_summary(result, with_examples=is_dry_run)))
    return print("Nothing was stored.") if is_dry_run else _print_counts(counts)


def add_sessions(
    *, dataset: str, should_replace: bool, as_json: bool, workspace: str | None, **selector_options: Any
) -> None:
    selector = SessionSelector(**drop_unset_options(selector_options))
    command = commands.AddSessions(dataset=dataset, sessions=selector, replace=should_replace)
    client = Client.connect(workspace)
    _print_counts(client.send(command).counts)
    _warn_of_duplicate_name(client, dataset)


def edit_test_case(*, dataset: str, case_id: str, changes_json: str, as_json: bool, workspace: str | None) -> None:
    try:
        changes = json.loads(changes_json)
    except ValueError as error:
        raise RematchError(f'The changes should be a JSON object, as {{"expected": "yes"}}: {error}') from None
    Client.connect(workspace).send(commands.EditTestCase(dataset=dataset, id=case_id, changes=changes))


def remove_test_cases(*, dataset: str, case_ids: Sequence[str], as_json: bool, workspace: str | None) -> None:
    Client.connect(workspace).send(commands.RemoveTestCases(dataset=dataset, ids=list(case_ids)))


def erase_conversation(*, conversation_key: str, is_confirmed: bool, as_json: bool, workspace: str | None) -> None:
    command = commands.EraseConversation(conversation=conversation_key)
    consequence = "This erases the conversation permanently, with its edits, spans, replays and rationales."
    require_confirmation(consequence, is_confirmed)
    Client.connect(workspace).send(command)


def export_collection(
    *,
    collection: str,
    name: str | None,
    file: Path,
    tag: str | None,
    pipeline: str | None,
    version: str | None,
    as_json: bool,
    workspace: str | None,
) -> None:
    takes_name = collection in ("dataset", "results")
    if takes_name != (name is not None):
        raise RematchError(
            "`dataset` needs the Dataset's name, and `results` the Experiment's id; the others take no name."
        )
    client = Client.connect(workspace)
    query = {
        "dataset": {"name": name or None, "project": client.project},
        "results": {"experiment": name or None},
        "sessions": {"pipeline": pipeline, "version": version, "tag": tag},
        "replays": {"pipeline": pipeline, "version": version},
    }[collection]
    file_format = file.suffix.removeprefix(".").lower()
    client.download(f"exports/{collection}", file, format=file_format, **drop_unset_options(query))


def export_bundle(*, experiment_id: str, file: Path, role: Role | None, as_json: bool, workspace: str | None) -> None:
    query = drop_unset_options({"experiment": experiment_id, "role": role})
    Client.connect(workspace).download("exports/bundle", file, **query)


def import_bundle(*, file: Path, as_json: bool, workspace: str | None) -> None:
    deque(bundles.read_bundle(file), maxlen=0)  # Validate the whole file first, so that a corrupt one imports nothing.
    client = Client.connect(workspace)
    counts = Counter({"added": 0})
    for command in bundles.read_bundle(file):
        if isinstance(command, commands.ProjectCommand):
            command.project = SHARED_PROJECT  # The experiment file that will use it may be in any directory.
        counts.update(client.send(command).counts or {})
    _print_counts(counts)


def _print_counts(counts: dict[str, int] | None) -> None:
    parts = (
        f"{count:,} {_OUTCOME_LABELS.get(outcome, outcome)}"
        for outcome, count in (counts or {}).items()
        if count or outcome == "added"
    )
    print(f"{', '.join(parts)}.")


def _warn_of_duplicate_name(client: Client, dataset: str | None) -> None:
    """Warn if another project directory has a Dataset named `dataset`, which the user may have meant to change."""
    if not dataset or not client.project:
        return
    entries = client.get(Page[EntryView], "datasets", name=dataset, limit=500).items
    projects = {entry.project for entry in entries if entry.project and entry.current}
    other_projects = sorted(projects - {client.project})
    if client.project in projects and other_projects:
        message = f"The Dataset {dataset!r} of this directory is separate from the one of {', '.join(other_projects)}."
        print(escape_control_characters(message), file=sys.stderr)
