"""Removes the text in erased conversations' scores from the log and the state: undeclared labels and Metric keys."""

import re
from collections import defaultdict
from collections.abc import Collection

from rematch_contracts.base import Hash
from rematch_contracts.envelope import Envelope
from rematch_contracts.events import Event, ScoresRecorded, ScoresRedacted
from rematch_contracts.models.catalogue import Evaluator
from rematch_contracts.models.erasure import ERASED_LABEL, hash_metric_key
from rematch_contracts.models.experiments import Role
from rematch_contracts.work import Score, get_test_case_hash
from rematch_coordinator.storage.score_index import ScoredConversation, iter_metric_keys, list_scores_with_text
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def redact_scores(uow: UnitOfWork, test_case_hashes: Collection[Hash]) -> None:
    """Redact the scores of those conversations of `test_case_hashes` that have a tombstone."""
    redaction = _Redaction(uow)
    for number in await uow.score_index.find_by_test_case(test_case_hashes):
        redaction.add_logged_event(await uow.event_store.load_event(number))
    await redaction.run()


async def redact_and_index_new_events(uow: UnitOfWork) -> None:
    """Run before each commit, since a score may arrive after its conversation was erased."""
    events = uow.aggregate.uncommitted.events
    conversation_ids = {item.conversation_id for event in events for item in list_scores_with_text(event)}
    if not conversation_ids:
        return
    if erased_ids := await uow.content.find_erased_conversations(conversation_ids):
        await redact_scores(uow, set(map(get_test_case_hash, erased_ids)))
    await uow.score_index.add_events(enumerate(events, uow.last_event_number + 1))


def redact_score(score: Score, declared_labels: Collection[str], erased_keys: Collection[str]) -> Score:
    """Return `score` without `erased_keys` and undeclared labels. A failed score stays failed."""
    values = {
        metric_key: ERASED_LABEL if isinstance(value, str) and value not in declared_labels else value
        for metric_key, value in score.values.items()
        if metric_key not in erased_keys
    }
    invalid = [metric_key for metric_key in score.invalid or () if metric_key not in erased_keys] or None
    error = score.error or ("code" if score.invalid and not invalid else None)
    has_erased_key = any(metric_key in erased_keys for metric_key in (*score.values, *(score.invalid or ())))
    skipped = "erased" if has_erased_key else score.skipped
    bool_keys = score.bool_keys and [metric_key for metric_key in score.bool_keys if metric_key not in erased_keys]
    return score.model_copy(
        update={"values": values, "invalid": invalid, "error": error, "skipped": skipped, "bool_keys": bool_keys}
    )


class _Redaction:
    """Redacts the events given to `add_logged_event`, and the transaction's uncommitted events."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow
        self._logged_events: dict[int, Envelope] = {}
        self._declared_labels: defaultdict[Hash, set[str]] = defaultdict(set)
        self._definitions: dict[Hash, Hash] = {}
        self._erased_keys: defaultdict[Hash, set[str]] = defaultdict(set)

    def add_logged_event(self, envelope: Envelope) -> None:
        self._logged_events.setdefault(envelope.number or 0, envelope)

    async def run(self) -> None:
        if not (erased_items := await self._find_erased_items()):
            return
        await self._load_evaluators(erased_items)
        for version, metric_key in {pair for *_, item in erased_items for pair in iter_metric_keys(item.scores)}:
            if not (await self._is_in_definition(version, metric_key) or await self._is_in_use(version, metric_key)):
                self._erased_keys[version].add(metric_key)
        if self._erased_keys:  # An earlier erasure may have kept one of these keys, in events added since.
            erased_items = await self._find_erased_items()
            await self._load_evaluators(erased_items)
        changed_items = [
            (number, event, item) for number, event, item in erased_items if self._redact_in_place(item.scores)
        ]
        changed_numbers = {number for number, *_ in changed_items if number}
        await self._uow.event_store.rewrite_redacted_events(self._logged_events[number] for number in changed_numbers)
        await self._redact_state({item.conversation_id for *_, item in changed_items})
        await self._record_redactions([(event, item) for _, event, item in changed_items])

    async def _find_erased_items(self) -> list[tuple[int | None, Event, ScoredConversation]]:
        """Return the erased conversations' scores in log order, each with its event number, if any, and event."""
        events: list[tuple[int | None, Event]] = [
            *((number, envelope.data) for number, envelope in sorted(self._logged_events.items())),
            *((None, event) for event in self._uow.aggregate.uncommitted.events),
        ]
        items = [(number, event, item) for number, event in events for item in list_scores_with_text(event)]
        erased_ids = await self._uow.content.find_erased_conversations({item.conversation_id for *_, item in items})
        return [(number, event, item) for number, event, item in items if item.conversation_id in erased_ids]

    async def _load_evaluators(self, items: list[tuple[int | None, Event, ScoredConversation]]) -> None:
        """Read the catalogue and the plans, since a trial's inline Evaluator is not in the catalogue."""
        uow = self._uow
        await uow.load_experiments(event.experiment for _, event, _ in items if isinstance(event, ScoresRecorded))
        versions = {version for *_, item in items for version in item.scores}
        evaluators = await uow.catalogue.list_entries_by_version(Evaluator, versions)
        evaluators += (evaluator for state in uow.aggregate.experiments.values() for evaluator in state.plan.evaluators)
        for evaluator in evaluators:
            self._declared_labels[evaluator.version].update(evaluator.labels or ())
            self._definitions[evaluator.version] = evaluator.definition

    async def _is_in_definition(self, version: Hash, metric_key: str) -> bool:
        """Return True if the Evaluator's source or options contain `metric_key`, so that it is not user text."""
        if version not in self._definitions:
            return False
        definition = await self._uow.content.load_text(self._definitions[version])
        return bool(re.search(rf"(?<!\w){re.escape(metric_key)}(?!\w)", definition))

    async def _is_in_use(self, version: Hash, metric_key: str) -> bool:
        """Return True if an unerased conversation has `metric_key`. Otherwise add all events that have it."""

        async def has_unerased_conversation(event: Event) -> bool:
            items = list_scores_with_text(event)
            conversation_ids = {
                item.conversation_id for item in items if (version, metric_key) in iter_metric_keys(item.scores)
            }
            return conversation_ids != await self._uow.content.find_erased_conversations(conversation_ids)

        for event in self._uow.aggregate.uncommitted.events:
            if await has_unerased_conversation(event):
                return True
        for number in await self._uow.score_index.find_by_metric_key(version, metric_key):
            envelope = await self._uow.event_store.load_event(number)
            if await has_unerased_conversation(envelope.data):
                return True
            self.add_logged_event(envelope)
        return False

    def _redact_in_place(self, scores: dict[Hash, Score]) -> bool:
        """Change `scores` in place, and return True if any of them changed."""
        redacted = {
            version: redact_score(score, self._declared_labels[version], self._erased_keys.get(version, ()))
            for version, score in scores.items()
        }
        is_changed = redacted != scores
        scores.update(redacted)
        return is_changed

    async def _redact_state(self, conversation_ids: set[str]) -> None:
        aggregate = self._uow.aggregate
        await self._uow.load_conversations(conversation_ids)
        for conversation_id in conversation_ids:
            if self._redact_in_place(aggregate.conversations[conversation_id].scores):
                aggregate.dirty_conversation_ids.add(conversation_id)

    async def _record_redactions(self, changed_items: list[tuple[Event, ScoredConversation]]) -> None:
        experiments = self._uow.aggregate.experiments
        ids_by_side: defaultdict[tuple[str, Role], dict[int, str]] = defaultdict(dict)
        for event, item in changed_items:
            if isinstance(event, ScoresRecorded) and event.experiment in experiments and item.result_index is not None:
                ids_by_side[event.experiment, event.role][item.result_index] = item.conversation_id
        declared_labels = {version: sorted(labels) for version, labels in self._declared_labels.items() if labels}
        metric_keys = sorted(
            hash_metric_key(version, metric_key) for version, keys in self._erased_keys.items() for metric_key in keys
        )
        for (experiment, role), conversations in ids_by_side.items():
            await self._uow.record_events(
                ScoresRedacted(
                    experiment=experiment,
                    role=role,
                    conversations=conversations,
                    declared_labels=declared_labels,
                    metric_keys=metric_keys,
                )
            )
