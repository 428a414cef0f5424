"""Columnar storage of scores. A page holds one Evaluator's scores for consecutive result indexes of one side."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

import numpy as np
import orjson
from numpy.typing import NDArray

from rematch_contracts.models.endpoints import Price, find_price
from rematch_contracts.models.erasure import ERASED_LABEL
from rematch_contracts.work import ReplayResult, Score

RESULTS_PER_PAGE = 512


class ScoreStatus(IntEnum):
    NOT_SCORED = 0
    NOT_APPLICABLE = 1
    CODE_ERROR = 2
    TEMPORARY_ERROR = 3
    NUMBER = 4
    LABEL = 5
    INCOMPLETE = 6
    """Never stored: substituted on loading for the result of an incomplete conversation."""
    ERASED = 7
    """An erasure removed the value. It is a missing result, so that an erasure cannot make a gate pass."""


def build_built_in_score(result: ReplayResult, prices: dict[str, Price]) -> Score:
    """Return the built-in Metrics of `result`. Current `prices` apply, to reused conversations too."""
    if result.erased:
        return Score(skipped="erased")
    values = {
        metric_key: getattr(result, metric_key) for metric_key in ("duration", "input_tokens", "output_tokens", "cost")
    }
    if result.model is not None and (price := find_price(prices, result.model)):
        values["cost"] = price.compute_cost(
            result.input_tokens or 0, result.cached_tokens or 0, result.output_tokens or 0
        )
    if result.started_at and result.finished_at:  # Not Metrics: used to detect overlapping conversations.
        values["started_at"], values["finished_at"] = result.started_at.timestamp(), result.finished_at.timestamp()
    if result.stall_seconds:  # Not a Metric either: it widens the interval of Duration.
        values["stall_seconds"] = result.stall_seconds
    if result.transcript or result.error:
        values["replay_failed"] = bool(result.error)
    return Score(values={metric_key: value for metric_key, value in values.items() if value is not None})


@dataclass
class ScorePage:
    """A page of scores, with a column of cells and values for each Metric key.

    `states` has the `ScoreStatus` of each result for keys without a cell. A label is stored as its index in `labels`.
    """

    states: bytearray = field(default_factory=lambda: bytearray(RESULTS_PER_PAGE))
    columns: dict[str, tuple[bytearray, "memoryview[float]"]] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    """Each label's index, in ascending order."""
    bool_keys: set[str] = field(default_factory=set)
    """Keys for which the Evaluator has returned a bool."""
    non_bool_keys: set[str] = field(default_factory=set)
    """Keys for which it has returned another type. Scores from version 0.1 add to neither set."""

    def put(self, index: int, score: Score | None) -> None:
        """Replace the score at `index`. None marks it as not scored."""
        if self.states[index]:
            for cells, _ in self.columns.values():
                cells[index] = 0
        if score is None:
            self.states[index] = ScoreStatus.NOT_SCORED
            return
        self.states[index] = _STATE_BY_ERROR[score.error]
        if score.skipped == "erased":
            self.mark_erased(index)
        for metric_key, value in score.values.items():
            cells, values = self.columns.get(metric_key) or self._add_column(metric_key)
            if isinstance(value, str):
                if value == ERASED_LABEL:
                    cells[index], values[index] = ScoreStatus.ERASED, 0
                    continue
                cells[index], values[index] = ScoreStatus.LABEL, self.labels.setdefault(value, len(self.labels))
            else:
                cells[index], values[index] = ScoreStatus.NUMBER, value
        if score.bool_keys is not None:
            self.bool_keys.update(score.bool_keys)
            if len(score.bool_keys) != len(score.values):
                self.non_bool_keys.update(score.values.keys() - score.bool_keys)
        for metric_key in score.invalid or ():
            (self.columns.get(metric_key) or self._add_column(metric_key))[0][index] = ScoreStatus.CODE_ERROR

    def mark_erased(self, index: int) -> None:
        """Mark every key without a cell at `index` as missing, since any of them could be the erased key."""
        if self.states[index] == ScoreStatus.NOT_APPLICABLE:
            self.states[index] = ScoreStatus.ERASED

    def _add_column(self, metric_key: str) -> tuple[bytearray, "memoryview[float]"]:
        self.columns[metric_key] = bytearray(RESULTS_PER_PAGE), memoryview(bytearray(8 * RESULTS_PER_PAGE)).cast("d")
        return self.columns[metric_key]

    def encode(self) -> bytes:
        # An erased key has no column, and its name must not remain in the header.
        typed_keys = [sorted(keys & self.columns.keys()) for keys in (self.bool_keys, self.non_bool_keys)]
        header = orjson.dumps([list(self.columns), list(self.labels), *typed_keys])
        return b"".join([header, b"\n", self.states, *(part for column in self.columns.values() for part in column)])

    @classmethod
    def decode(cls, data: bytes) -> Self:
        header, _, body = data.partition(b"\n")
        metric_keys, labels, *typed_keys = orjson.loads(header)  # Version 0.1 wrote no `typed_keys`.
        size = RESULTS_PER_PAGE
        column_offsets = range(size, len(body), 9 * size)
        columns = {
            metric_key: (
                bytearray(body[offset : offset + size]),
                memoryview(bytearray(body[offset + size : offset + 9 * size])).cast("d"),
            )
            for metric_key, offset in zip(metric_keys, column_offsets, strict=True)
        }
        label_indexes = {label: index for index, label in enumerate(labels)}
        return cls(bytearray(body[:size]), columns, label_indexes, *map(set, typed_keys))


_STATE_BY_ERROR = {
    None: ScoreStatus.NOT_APPLICABLE,
    "code": ScoreStatus.CODE_ERROR,
    "keys": ScoreStatus.CODE_ERROR,
    "temporary": ScoreStatus.TEMPORARY_ERROR,
}


@dataclass
class Column:
    """One Metric on one side: a row per test case in execution order, and a column per repetition."""

    cells: NDArray[np.uint8]
    values: NDArray[np.float64]


def build_column(
    pages: Iterable[tuple[int, ScorePage]], metric_key: str, shape: tuple[int, int], label_indexes: dict[str, int]
) -> Column:
    """Join (page number, page) pairs into a Column. New labels are added to `label_indexes`, which sides share."""
    result_count = shape[0] * shape[1]
    page_count = -(-result_count // RESULTS_PER_PAGE)
    states, cells = np.zeros((2, page_count, RESULTS_PER_PAGE), np.uint8)
    values = np.zeros((page_count, RESULTS_PER_PAGE))
    for page_number, page in pages:
        states[page_number] = page.states
        if metric_key in page.columns:
            cells[page_number], values[page_number] = page.columns[metric_key]
            if page.labels:
                index_mapping = np.array([label_indexes.setdefault(label, len(label_indexes)) for label in page.labels])
                is_label = cells[page_number] == ScoreStatus.LABEL
                values[page_number, is_label] = index_mapping[values[page_number, is_label].astype(np.intp)]
    return Column(
        np.where(cells, cells, states).ravel()[:result_count].reshape(shape),
        values.ravel()[:result_count].reshape(shape),
    )
