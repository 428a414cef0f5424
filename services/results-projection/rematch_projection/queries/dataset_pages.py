"""Reads a page of a Dataset from its chunks. Only a version that an Experiment runs is copied to `dataset_cases`."""

from collections import OrderedDict

from rematch_contracts.base import Hash
from rematch_contracts.models.catalogue import Dataset, ManifestEntry
from rematch_runtime.database.connections import Connection
from rematch_runtime.store import content

_MAX_CACHED_SIZES = 20_000
_chunk_sizes: OrderedDict[Hash, int] = OrderedDict()
"""Chunks are immutable, so a request for a later page can skip earlier chunks without loading them."""


async def load_page(db: Connection, workspace: str, dataset: Dataset, offset: int, limit: int) -> list[ManifestEntry]:
    page: list[ManifestEntry] = []
    for chunk in dataset.chunks:
        if len(page) == limit:
            break
        size = _chunk_sizes.get(chunk)
        if size is None or offset < size:
            cases = await content.load_manifest(db, workspace, chunk)
            size = _chunk_sizes[chunk] = len(cases)
            page += cases[offset : offset + limit - len(page)]
        offset = max(0, offset - size)
    while len(_chunk_sizes) > _MAX_CACHED_SIZES:
        _chunk_sizes.popitem(last=False)
    return page
