"""Removes erased conversations' undeclared labels and Metric keys from an Experiment's score pages."""

from collections.abc import Collection

from rematch_analysis.score_pages import RESULTS_PER_PAGE, ScorePage, ScoreStatus
from rematch_contracts.events import ScoresRedacted
from rematch_contracts.models.erasure import hash_metric_key
from rematch_projection.sql import SQL
from rematch_runtime.database.connections import Connection, transpose_rows
from rematch_runtime.store import content


async def redact_score_pages(db: Connection, event: ScoresRedacted) -> None:
    side = event.experiment, event.role
    query = "select slot, conversation from slots where experiment = $1 and role = $2 and slot = any($3)"
    rows = await db.fetch(query, *side, list(event.conversations))
    # After a side is changed, its result indexes refer to other conversations.
    result_indexes = [
        result_index for result_index, conversation in rows if event.conversations[result_index] == conversation
    ]
    pages = {result_index // RESULTS_PER_PAGE for result_index in event.conversations}
    for row in await db.fetch(SQL["list_score_pages"], *transpose_rows((*side, page) for page in pages)):
        version, page, score_page = row["evaluator"], row["page"], ScorePage.decode(content.decompress(row["cells"]))
        indexes = [
            result_index % RESULTS_PER_PAGE
            for result_index in result_indexes
            if result_index // RESULTS_PER_PAGE == page
        ]
        for metric_key in [
            metric_key for metric_key in score_page.columns if hash_metric_key(version, metric_key) in event.metric_keys
        ]:
            remove_metric_key(score_page, metric_key)
        remove_labels(score_page, indexes, event.declared_labels.get(version, ()))
        await db.execute(
            SQL["save_score_pages"], *transpose_rows([(*side, version, page, content.compress(score_page.encode()))])
        )


def remove_metric_key(score_page: ScorePage, metric_key: str) -> None:
    """Delete the column of `metric_key`. Its results stay missing if a later score has that key again."""
    cells, _ = score_page.columns.pop(metric_key)
    for index, cell in enumerate(cells):
        if cell:
            score_page.mark_erased(index)


def remove_labels(score_page: ScorePage, indexes: Collection[int], declared_labels: Collection[str]) -> None:
    """Mark the undeclared labels at `indexes` as erased, and drop every label that no cell refers to any longer."""
    previous_labels = list(score_page.labels)
    label_numbers: dict[str, int] = {}
    for cells, values in score_page.columns.values():
        for index in [index for index, cell in enumerate(cells) if cell == ScoreStatus.LABEL]:
            label = previous_labels[int(values[index])]
            if index in indexes and label not in declared_labels:
                cells[index], values[index] = ScoreStatus.ERASED, 0
            else:
                values[index] = label_numbers.setdefault(label, len(label_numbers))
    score_page.labels = label_numbers
