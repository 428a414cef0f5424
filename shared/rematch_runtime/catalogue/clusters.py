"""Assigns a Dataset's test cases to clusters."""

from array import array
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from cachetools import LRUCache
from pydantic_core import from_json

from rematch_contracts.base import Hash, compute_fingerprint
from rematch_contracts.models.catalogue import Dataset, ManifestEntry
from rematch_contracts.models.clusters import METADATA_PREFIX
from rematch_contracts.models.conversations import ReplayMode
from rematch_runtime.database.connections import Connection
from rematch_runtime.store import content

_CACHE_SIZE = 4
_BATCH_SIZE = 500
_CONTENT_INDEX, _QUESTION_INDEX = (ManifestEntry._fields.index(name) for name in ("content", "question"))


class Clusters(NamedTuple):
    ids: "array[int]"
    """The cluster id of each test case. Ids start at 0, in a shuffled order that is independent of cluster size."""
    shuffle_keys: "array[int]"
    """The shuffle key of each test case."""
    cluster_count: int
    has_key: bool
    """At least one test case has a value for `cluster_by`."""


_cache: LRUCache[tuple[object, ...], Clusters] = LRUCache(_CACHE_SIZE)


async def assign_clusters(
    db: Connection, workspace: str, dataset: Dataset, mode: ReplayMode, cluster_by: str | None = None
) -> Clusters:
    """Group test cases by their metadata value for `cluster_by`, which defaults to `dataset.cluster_by`.

    Test cases without a value are grouped by the requests that `mode` sends. `dataset.cluster_by` may be a row id that
    an importer detected, so it never separates copies of a test case.
    """
    cache_key = workspace, dataset.version, dataset.cluster_by, mode, cluster_by
    if cache_key not in _cache:
        _cache[cache_key] = await _compute_clusters(db, workspace, dataset, mode, cluster_by)
    return _cache[cache_key]


async def _compute_clusters(
    db: Connection, workspace: str, dataset: Dataset, mode: ReplayMode, cluster_by: str | None
) -> Clusters:
    should_merge_copies = cluster_by is None
    cluster_by = cluster_by or dataset.cluster_by
    hashes: list[Hash] = []
    question_hashes = array("q")
    for chunk in dataset.chunks:
        for entry in from_json(await content.load_body(db, workspace, chunk)):
            hashes.append(entry[_CONTENT_INDEX])
            question_hashes.append(hash(entry[_QUESTION_INDEX]))
    # A test case whose first request is unique has no copy, so most Datasets need no test case loaded.
    question_counts = Counter(question_hashes)
    hashes_to_load = [
        content_hash
        for content_hash, question_hash in zip(hashes, question_hashes, strict=True)
        if cluster_by or question_counts[question_hash] > 1
    ]
    digests: dict[Hash, Hash] = {}
    has_key = False
    first_digests: dict[Hash, Hash] = {}
    parents: dict[Hash, Hash] = {}
    async for content_hash, case in _load_cases(db, workspace, hashes_to_load):
        value = get_metadata_value(case.get("metadata", {}), cluster_by) if cluster_by else None
        has_key |= value is not None
        digest = compute_fingerprint(get_requests_and_inputs(case, mode) if value is None else {"value": value})
        digests[content_hash] = digest
        if should_merge_copies and cluster_by:
            requests_digest = compute_fingerprint(get_requests_and_inputs(case, ReplayMode.ALL_USER_MESSAGES))
            first_digest = first_digests.setdefault(requests_digest, digest)
            parents[_find_root(parents, digest)] = _find_root(parents, first_digest)
    roots = {content_hash: _find_root(parents, digest) for content_hash, digest in digests.items()}
    shuffle_keys = array("Q", map(content.get_shuffle_key, hashes))
    # A cluster is shuffled by its first member. Using its lowest hash would put large clusters first.
    first_positions: dict[Hash, int] = {}
    representatives = [
        first_positions.setdefault(roots.get(content_hash, content_hash), position)
        for position, content_hash in enumerate(hashes)
    ]
    shuffled_positions = sorted(first_positions.values(), key=shuffle_keys.__getitem__)
    cluster_ids = {position: cluster_id for cluster_id, position in enumerate(shuffled_positions)}
    return Clusters(array("I", map(cluster_ids.__getitem__, representatives)), shuffle_keys, len(cluster_ids), has_key)


def _find_root(parents: dict[Hash, Hash], digest: Hash) -> Hash:
    """Return the union-find root of `digest`, with path splitting. A root is its own parent, or has none."""
    while (parent := parents.get(digest, digest)) != digest:
        parents[digest] = parents.get(parent, parent)
        digest = parent
    return digest


async def _load_cases(db: Connection, workspace: str, hashes: list[Hash]) -> AsyncIterator[tuple[Hash, Any]]:
    """Yield the content hash and parsed JSON of each test case that was not erased."""
    for start in range(0, len(hashes), _BATCH_SIZE):
        bodies = await content.load_content(db, workspace, hashes[start : start + _BATCH_SIZE])
        for content_hash, body in bodies.items():
            yield content_hash, from_json(body)


def get_metadata_value(metadata: dict[str, Any], cluster_by: str) -> Any:
    """Return the value at `cluster_by`, a key or a dotted path. Return None if it is missing or empty."""
    path = cluster_by.removeprefix(METADATA_PREFIX)
    value: Any = metadata
    keys = [path] if path in metadata else path.split(".")
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int):
        return str(value)  # So that 7 in a JSON file equals "7" in a CSV file.
    return None if value == "" else value


def get_requests_and_inputs(case: dict[str, Any], mode: ReplayMode) -> list[Any]:
    """Return the parts of `case` that a replay sends, and the setup script, which creates inputs and state."""
    messages = [[message["role"], message.get("content")] for message in case["messages"]]
    opening_length = 1 + next(index for index, (role, _) in enumerate(messages) if role == "user")
    later_messages = messages[opening_length:] if mode is ReplayMode.ALL_USER_MESSAGES else []
    requests = messages[:opening_length] + [message for message in later_messages if message[0] == "user"]
    return [requests, case.get("inputs"), case.get("setup")]
