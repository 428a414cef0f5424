"""Finds the events whose scores may hold conversation text: a label, or a Metric key chosen by the Evaluator."""

import zlib
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from rematch_contracts.base import Hash
from rematch_contracts.events import ConversationsImported, Event, ScoresRecorded, UnclaimedWorkRecorded
from rematch_contracts.work import Score, get_test_case_hash
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository

DEFAULT_METRIC_KEY = "value"


class ScoredConversation(NamedTuple):
    conversation_id: str
    scores: dict[Hash, Score]
    """Not a copy, so a change to it changes the event."""
    result_index: int | None = None


def list_scores(event: Event) -> list[ScoredConversation]:
    match event:
        case ScoresRecorded():
            return [ScoredConversation(item.conversation, item.scores, item.slot) for item in event.results]
        case UnclaimedWorkRecorded():
            return [ScoredConversation(item.conversation, item.scores) for item in event.scores]
        case ConversationsImported():
            return [ScoredConversation(item.result.id, item.scores) for item in event.conversations]
    return []


def list_scores_with_text(event: Event) -> list[ScoredConversation]:
    return [item for item in list_scores(event) if any(map(_has_text, item.scores.values()))]


def _has_text(score: Score) -> bool:
    for metric_key, value in score.values.items():
        if metric_key != DEFAULT_METRIC_KEY or isinstance(value, str):
            return True
    return bool(score.invalid)


def iter_metric_keys(scores: dict[Hash, Score]) -> Iterator[tuple[Hash, str]]:
    """Yield each custom Metric key with its Evaluator version."""
    for version, score in scores.items():
        yield from ((version, key) for key in (*score.values, *(score.invalid or ())) if key != DEFAULT_METRIC_KEY)


def _compute_checksums(texts: Iterable[str]) -> list[int]:
    return [zlib.crc32(text.encode()) - 2**31 for text in set(texts)]


class ScoreIndex(Repository):
    """Stores checksums, so a lookup may return events that do not match."""

    async def add_events(self, numbered_events: Iterable[tuple[int, Event]]) -> None:
        rows = []
        for number, event in numbered_events:
            if items := list_scores_with_text(event):
                test_cases = (get_test_case_hash(item.conversation_id) for item in items)
                metric_keys = (version + key for item in items for version, key in iter_metric_keys(item.scores))
                rows.append((self._workspace, number, _compute_checksums(test_cases), _compute_checksums(metric_keys)))
        if rows:
            await self._db.executemany(SQL["insert_score_index"], rows)

    async def mark_complete(self) -> None:
        await self._db.execute(SQL["mark_log_indexed"], self._workspace)

    async def find_by_test_case(self, test_case_hashes: Collection[Hash]) -> list[int]:
        return await self._fetch_event_numbers(SQL["select_event_numbers_by_test_case"], test_case_hashes)

    async def find_by_metric_key(self, version: Hash, metric_key: str) -> list[int]:
        return await self._fetch_event_numbers(SQL["select_event_numbers_by_metric_key"], [version + metric_key])

    async def _fetch_event_numbers(self, query: str, texts: Collection[str]) -> list[int]:
        return [row["number"] for row in await self._db.fetch(query, self._workspace, _compute_checksums(texts))]
