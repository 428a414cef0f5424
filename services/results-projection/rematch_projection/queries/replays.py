"""Reads replayed conversations, with their script logs."""

import asyncpg
from pydantic_core import from_json

from rematch_contracts.http.views import ReplayDetail, ReplayRow
from rematch_contracts.models.conversations import Conversation
from rematch_contracts.work import ReplayResult, get_test_case_hash
from rematch_projection.sql import SQL
from rematch_runtime.database.connections import Connection
from rematch_runtime.store import content


async def load_replay_rows(db: Connection, workspace: str, records: list[asyncpg.Record]) -> dict[str, ReplayRow]:
    results = [ReplayResult.model_validate_json(row["facts"]) for row in records]
    contents = await content.load_content(
        db,
        workspace,
        [content_hash for result in results for content_hash in (result.error, get_test_case_hash(result.id))],
    )
    return {
        result.id: ReplayRow.model_validate(
            dict(row)
            | {"facts": result, "test_case": _parse_test_case_id(contents.get(get_test_case_hash(result.id)))}
            | {"error": contents.get(result.error, content.ERASED_TEXT).decode() if result.error else None}
        )
        for row, result in zip(records, results, strict=True)
    }


def _parse_test_case_id(test_case_json: bytes | None) -> str:
    return str(from_json(test_case_json)["id"]) if test_case_json else content.ERASED_TEXT.decode()


async def load_replays_by_id(db: Connection, workspace: str, replay_ids: list[str]) -> dict[str, ReplayDetail]:
    replay_rows = await load_replay_rows(
        db, workspace, await db.fetch(SQL["list_replays_by_id"], workspace, replay_ids)
    )
    contents = await content.load_content(db, workspace, [row.facts.transcript for row in replay_rows.values()])
    transcripts = {content_hash: Conversation.model_validate_json(text) for content_hash, text in contents.items()}
    return {
        row.id: ReplayDetail(**dict(row), transcript=transcripts.get(row.facts.transcript or ""))
        for row in replay_rows.values()
    }
