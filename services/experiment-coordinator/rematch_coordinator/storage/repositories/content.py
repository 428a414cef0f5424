"""A workspace's part of the `store` schema, whose SQL is in `rematch_runtime.store`."""

from collections.abc import AsyncIterator, Collection, Iterable

from rematch_contracts.base import Hash
from rematch_contracts.models.catalogue import MANIFEST_ADAPTER, Dataset, ManifestEntry
from rematch_contracts.models.conversations import ReplayMode, Span
from rematch_contracts.models.evaluators import FileDigests
from rematch_coordinator.storage.repositories.base import Repository
from rematch_runtime.catalogue import clusters
from rematch_runtime.database.connections import Connection
from rematch_runtime.secrets import store as secret_store
from rematch_runtime.store import content, evaluator_files, restored_erasures, tombstones


class ContentRepository(Repository):
    """Text by content hash. Writes are buffered until `flush`, and reads do not see the buffer unless they say so."""

    def __init__(self, db: Connection, workspace: str) -> None:
        super().__init__(db, workspace)
        self._batch = content.ContentBatch()

    def add(self, body: bytes, owner_keys: str | None = None) -> Hash:
        """`owner_keys`, separated by spaces, are the keys by which an erasure finds `body`."""
        return self._batch.add(body, owner_keys)

    def add_with_hash(self, content_hash: Hash, body: bytes, owner_keys: str) -> None:
        self._batch.bodies[content_hash] = body, owner_keys

    def is_buffered(self, content_hash: Hash) -> bool:
        return content_hash in self._batch.bodies

    def discard(self, content_hashes: Iterable[Hash]) -> None:
        for content_hash in content_hashes:
            self._batch.bodies.pop(content_hash, None)

    def clear_buffer(self) -> None:
        self._batch.bodies.clear()

    async def flush(self) -> None:
        await self._batch.save(self._db, self._workspace)

    async def load(self, content_hashes: Collection[Hash | None]) -> dict[Hash, bytes]:
        """Erased content is absent from the result."""
        return await content.load_content(self._db, self._workspace, content_hashes)

    async def load_body(self, content_hash: Hash) -> bytes:
        """Raise `ContentErasedError` if it was erased."""
        return (await self.load([content_hash]))[content_hash]

    async def load_with_buffer(self, content_hashes: set[Hash]) -> dict[Hash, bytes]:
        buffered = {key: self._batch.bodies[key][0] for key in content_hashes & self._batch.bodies.keys()}
        return buffered | await self.load(content_hashes - buffered.keys())

    async def load_text(self, content_hash: Hash) -> str:
        return await content.load_text(self._db, self._workspace, content_hash)

    async def load_spans(self, content_hashes: list[Hash]) -> list[Span]:
        return await content.load_spans(self._db, self._workspace, content_hashes)

    async def save_manifest(self, entries: list[ManifestEntry]) -> Hash:
        """Store `entries` as one chunk, flush, and return the chunk's hash."""
        chunk = self.add(MANIFEST_ADAPTER.dump_json(entries, exclude_defaults=True))
        await self.flush()
        return chunk

    async def load_manifest(self, chunk: Hash) -> list[ManifestEntry]:
        return await content.load_manifest(self._db, self._workspace, chunk)

    def iter_manifests(self, dataset: Dataset) -> AsyncIterator[list[ManifestEntry]]:
        return content.iter_manifests(self._db, self._workspace, dataset.chunks)

    async def assign_clusters(self, dataset: Dataset, mode: ReplayMode, cluster_by: str | None) -> clusters.Clusters:
        return await clusters.assign_clusters(self._db, self._workspace, dataset, mode, cluster_by)

    async def find_linked(self, keys: list[Hash]) -> dict[Hash, list[Hash]]:
        """Return the owner keys of the test cases and spans whose hash or owner is in `keys`, by content hash."""
        return await content.find_linked_content(self._db, self._workspace, keys)

    async def delete(self, content_hashes: list[Hash]) -> None:
        await content.delete_content(self._db, self._workspace, content_hashes)

    async def delete_owned(self, owner_keys: Collection[str]) -> None:
        await tombstones.delete_owned_content(self._db, self._workspace, owner_keys)

    async def delete_replay(self, replay_id: str) -> None:
        await tombstones.delete_replay_content(self._db, self._workspace, replay_id)

    async def add_tombstones(self, owner_keys: Collection[str]) -> None:
        """Block future content of `owner_keys`. Call this before deleting their content."""
        await tombstones.add_tombstones(self._db, self._workspace, owner_keys)

    async def find_erased_conversations(self, conversation_ids: Collection[str]) -> set[str]:
        return await tombstones.find_erased_conversations(self._db, self._workspace, conversation_ids)

    async def mark_restored_erasures_applied(self, keys: set[str], event_number: int) -> None:
        await restored_erasures.mark_erasures_applied(self._db, self._workspace, keys, event_number)


class EvaluatorFileRepository(Repository):
    """The digests of the project files that each scoring version has read."""

    async def load_digests(self, scoring_versions: Iterable[Hash]) -> dict[Hash, FileDigests]:
        return await evaluator_files.load_digests(self._db, self._workspace, scoring_versions)

    async def add_digests(self, scoring_version: Hash, files: FileDigests) -> None:
        await evaluator_files.add_digests(self._db, self._workspace, scoring_version, files)

    async def list_scoring_versions(self, evaluator_version: Hash) -> list[Hash]:
        """Return the most recent ones, newest first."""
        return await evaluator_files.list_scoring_versions(self._db, self._workspace, evaluator_version)


class SecretRepository(Repository):
    async def list_versions(
        self, names: list[str], version_ids: list[str], *, workspace: str | None = None
    ) -> list[secret_store.SecretVersion]:
        """Return the versions of the secrets with `names`, and those with `version_ids`. No value is read."""
        return await secret_store.list_versions(self._db, workspace or self._workspace, names, version_ids)
