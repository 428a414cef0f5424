"""The content store: each text is stored once, compressed, under its hash. Events contain only the hashes."""

from array import array
from collections.abc import AsyncIterator, Collection
from typing import Generic, TypeVar

import zstandard
from cachetools import LRUCache
from pydantic_core import from_json

from rematch_contracts.base import Hash, Model, compute_content_hash
from rematch_contracts.models.catalogue import MANIFEST_ADAPTER, SPANS_ADAPTER, ManifestEntry
from rematch_contracts.models.conversations import Span
from rematch_runtime.database.connections import Connection, get_store_connection, transpose_rows

M = TypeVar("M", bound=Model)

compress = zstandard.ZstdCompressor(level=1).compress
decompress = zstandard.ZstdDecompressor().decompress


ERASED_TEXT = b"(erased)"
_MAX_CACHED_DEFINITIONS = 256

# Derived content is excluded: its owner is a work id, which contains dashes.
_LINKED_CONTENT = """
select hash, about from store.find_owned_content($1, $2) where strpos(about, '-') = 0
union
select hash, about from store.content where hash = any($2) and workspace = $1 and strpos(about, '-') = 0
"""


class ContentErasedError(KeyError):
    """The requested content hash is not in the store."""


class ContentBatch:
    """Content to store in the transaction that first refers to it."""

    __slots__ = ("bodies", "owner_keys")

    def __init__(self, owner_keys: str | None = None) -> None:
        self.owner_keys = owner_keys
        """The default owner keys: the keys or work id that the content derives from, by which an erasure finds it."""
        self.bodies: dict[Hash, tuple[bytes, str | None]] = {}

    def add(self, body: bytes, owner_keys: str | None = None) -> Hash:
        """Return the content hash. It covers the owner keys, so erasing a conversation leaves equal text of others."""
        owner_keys = owner_keys or self.owner_keys
        content_hash = compute_content_hash(owner_keys.encode() + body if owner_keys else body)
        self.bodies[content_hash] = body, owner_keys
        return content_hash

    async def save(self, db: Connection, workspace: str) -> None:
        """Store the bodies, except those that derive from an erased conversation."""
        if not self.bodies:
            return
        # All writers lock rows in hash order, to prevent deadlocks.
        rows = (
            (content_hash, compress(body), owner_keys)
            for content_hash, (body, owner_keys) in sorted(self.bodies.items())
        )
        await get_store_connection(db).execute(
            "select store.save_content($1, $2, $3, $4)", workspace, *transpose_rows(rows)
        )
        self.bodies.clear()


async def release_content(db: Connection, workspace: str, hashes: set[Hash]) -> None:
    """Decrement the reference count (`saves`) of each of `hashes`, and delete the content that reaches zero."""
    where = "where hash = any($2) and workspace = $1"
    await get_store_connection(db).execute(f"delete from store.content {where} and saves = 1", workspace, list(hashes))
    await get_store_connection(db).execute(
        f"update store.content set saves = saves - 1 {where}", workspace, list(hashes)
    )


async def delete_content(db: Connection, workspace: str, hashes: Collection[Hash]) -> None:
    """Delete the content with `hashes`, regardless of its reference count."""
    query = "delete from store.content where workspace = $1 and hash = any($2)"
    await get_store_connection(db).execute(query, workspace, list(hashes))


async def find_linked_content(db: Connection, workspace: str, keys: Collection[Hash]) -> dict[Hash, list[str]]:
    """Return the owner keys, by content hash, of the test cases and spans whose hash or owner is in `keys`."""
    rows = await get_store_connection(db).fetch(_LINKED_CONTENT, workspace, list(keys))
    return {row["hash"]: row["about"].split() for row in rows}


class _LoadedContent(dict[Hash, bytes]):
    def __missing__(self, content_hash: Hash) -> bytes:
        raise ContentErasedError(content_hash)


async def load_content(db: Connection, workspace: str, hashes: Collection[Hash | None]) -> dict[Hash, bytes]:
    """Return the bodies by content hash. Erased content is absent, and indexing it raises `ContentErasedError`."""
    content_hashes = [content_hash for content_hash in hashes if content_hash]
    if not content_hashes:
        return _LoadedContent()
    query = "select hash, body from store.content where hash = any($2) and workspace = $1"
    rows = await get_store_connection(db).fetch(query, workspace, content_hashes)
    return _LoadedContent((content_hash, decompress(body)) for content_hash, body in rows)


async def load_body(db: Connection, workspace: str, content_hash: Hash) -> bytes:
    """Raises `ContentErasedError` if the content was erased."""
    return (await load_content(db, workspace, [content_hash]))[content_hash]


async def load_text(db: Connection, workspace: str, content_hash: Hash) -> str:
    """Return `ERASED_TEXT`, decoded, if the content was erased."""
    return (await load_content(db, workspace, [content_hash])).get(content_hash, ERASED_TEXT).decode()


async def load_spans(db: Connection, workspace: str, parts: list[Hash]) -> list[Span]:
    """Return the spans in `parts`, deduplicated by trace id and span id."""
    bodies = await load_content(db, workspace, parts)
    spans = (span for part in parts if part in bodies for span in SPANS_ADAPTER.validate_json(bodies[part]))
    return list({(span.trace_id, span.id): span for span in spans}.values())


async def iter_manifests(db: Connection, workspace: str, chunks: list[Hash]) -> AsyncIterator[list[ManifestEntry]]:
    """Yield one chunk at a time, since a Dataset's whole manifest may not fit in memory."""
    for chunk in chunks:
        yield await load_manifest(db, workspace, chunk)


async def load_manifest(db: Connection, workspace: str, chunk: Hash) -> list[ManifestEntry]:
    return MANIFEST_ADAPTER.validate_json(await load_body(db, workspace, chunk))


def get_shuffle_key(content_hash: Hash) -> int:
    """Return a test case's sort key in the execution order. Its position in the Dataset breaks ties."""
    return int(content_hash[:15], 16)


async def iter_manifests_with_execution_indexes(
    db: Connection, workspace: str, chunks: list[Hash], cluster_ids: Hash | None = None
) -> AsyncIterator[list[tuple[int, int, ManifestEntry]]]:
    """Yield, for each chunk, the position in the Dataset, the execution index and the entry of each test case.

    The execution order is by content hash. That shuffle needs no stored seed and is the same for every Experiment on
    the Dataset, so concurrent Experiments share replays. With `cluster_ids`, as in `Clustering.ids`, the order is by
    cluster first, so that an early stop leaves whole clusters.
    """
    content_index = ManifestEntry._fields.index("content")
    shuffle_keys = array("Q")
    for chunk in chunks:
        raw_entries = from_json(await load_body(db, workspace, chunk))
        shuffle_keys.extend(get_shuffle_key(entry[content_index]) for entry in raw_entries)
    positions = sorted(range(len(shuffle_keys)), key=shuffle_keys.__getitem__)
    if cluster_ids:
        positions.sort(key=from_json(await load_body(db, workspace, cluster_ids)).__getitem__)
    execution_indexes = array("L", [0]) * len(positions)
    for execution_index, position in enumerate(positions):
        execution_indexes[position] = execution_index
    offset = 0
    async for entries in iter_manifests(db, workspace, chunks):
        yield [(position, execution_indexes[position], entry) for position, entry in enumerate(entries, offset)]
        offset += len(entries)


class DefinitionCache(Generic[M]):
    """An LRU cache of parsed content that many jobs share, such as a pipeline version. Content is immutable."""

    def __init__(self, model_type: type[M]) -> None:
        self._model_type = model_type
        self._cache: LRUCache[tuple[str, Hash], M] = LRUCache(_MAX_CACHED_DEFINITIONS)

    async def load(self, db: Connection, workspace: str, hashes: set[Hash]) -> dict[Hash, M]:
        definitions = {
            content_hash: self._cache[workspace, content_hash]
            for content_hash in hashes
            if (workspace, content_hash) in self._cache
        }
        for content_hash, body in (await load_content(db, workspace, hashes - definitions.keys())).items():
            definitions[content_hash] = self._model_type.model_validate_json(body)
            self._cache[workspace, content_hash] = definitions[content_hash]
        return definitions
