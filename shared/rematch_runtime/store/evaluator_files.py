"""The digests of the project files that an Evaluator has read, by scoring version.

A local run scores with a *scoring version* of each Evaluator that can read files. It identifies the Evaluator's version
and one state of those files. The scoring service adds a digest before it reports a score that depends on it, and never
replaces one, so all scores under one scoring version come from the same files.
"""

import os
from collections.abc import Iterable, Mapping

from rematch_contracts.base import Hash
from rematch_contracts.models.evaluators import FileDigests
from rematch_runtime.database.connections import Connection, get_store_connection
from rematch_runtime.sandbox.file_tracing import SUBPROCESS_KEY, WORKING_DIRECTORY_KEY, compute_digest

USED_KEY = "used:"
"""Recorded for every scoring version that has run, also if it read no file."""
_MAX_SCORING_VERSIONS = 20


async def add_digests(db: Connection, workspace: str, scoring_version: Hash, files: FileDigests) -> dict[str, str]:
    """Return the stored digest of each key in `files`, which is the earlier one if the key was stored before."""
    rows = await get_store_connection(db).fetch(
        "insert into store.evaluator_files (workspace, scoring_version, evaluator_version, key, digest)"
        " select $1, $2, $3, * from unnest($4::text[], $5::text[]) order by 4"
        " on conflict (workspace, scoring_version, key) do update set digest = evaluator_files.digest"
        " returning key, digest",
        workspace,
        scoring_version,
        files.evaluator_version,
        list(files.digests),
        list(files.digests.values()),
    )
    return {row["key"]: row["digest"] for row in rows}


async def load_digests(db: Connection, workspace: str, scoring_versions: Iterable[Hash]) -> dict[Hash, FileDigests]:
    query = "select * from store.evaluator_files where workspace = $1 and scoring_version = any($2)"
    files: dict[Hash, FileDigests] = {}
    for row in await get_store_connection(db).fetch(query, workspace, list(scoring_versions)):
        if row["scoring_version"] not in files:
            files[row["scoring_version"]] = FileDigests(evaluator_version=row["evaluator_version"], digests={})
        files[row["scoring_version"]].digests[row["key"]] = row["digest"]
    return files


async def list_scoring_versions(db: Connection, workspace: str, evaluator_version: Hash) -> list[Hash]:
    """Return the most recent scoring versions of `evaluator_version`, newest first."""
    rows = await get_store_connection(db).fetch(
        "select scoring_version from store.evaluator_files"
        " where workspace = $1 and evaluator_version = $2 and key = $3 order by created_at desc limit $4",
        workspace,
        evaluator_version,
        USED_KEY,
        _MAX_SCORING_VERSIONS,
    )
    return [row["scoring_version"] for row in rows]


def matches_files(digests: Mapping[str, str], project: str, working_directory: str) -> bool:
    """Return True if the files in `project` are known to match `digests` now."""
    if SUBPROCESS_KEY in digests:
        return False
    return all(
        digest == _compute_current_digest(key, project, working_directory)
        for key, digest in digests.items()
        if key != USED_KEY
    )


def _compute_current_digest(key: str, project: str, working_directory: str) -> str:
    if key == WORKING_DIRECTORY_KEY:
        return os.path.relpath(working_directory, project)
    operation, _, path = key.partition(":")
    return compute_digest(operation, os.path.normpath(f"{project}/{path}"))
