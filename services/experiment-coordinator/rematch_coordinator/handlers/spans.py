"""Builds sessions from live OpenTelemetry spans."""

from collections import defaultdict

from rematch_contracts import commands
from rematch_contracts.base import Hash, compute_fingerprint
from rematch_contracts.events import CommandResult, ConversationErased, SessionsRecorded, SpansRecorded, TracePart
from rematch_contracts.models.catalogue import SPANS_ADAPTER, ManifestEntry
from rematch_contracts.models.conversations import Span
from rematch_coordinator.handlers import erasure, manifests
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_importers import traces


def _compute_live_key(session_or_trace_id: str) -> Hash:
    return compute_fingerprint("live", session_or_trace_id)


async def record_spans(uow: UnitOfWork, command: commands.RecordSpans) -> CommandResult:
    """Spans arrive late and in any order, so each affected session is rebuilt from all of its spans."""
    erased_keys = await uow.sessions.load_erased_keys()
    spans_by_trace: defaultdict[str, list[Span]] = defaultdict(list)
    for span in command.spans:
        spans_by_trace[span.trace_id].append(span)
    stored_session_ids = await uow.sessions.find_session_ids(list(map(_compute_live_key, spans_by_trace)))
    parts, affected_session_ids, trace_keys_to_erase = [], set(), set()
    for trace_id, spans in spans_by_trace.items():
        trace_key = _compute_live_key(trace_id)
        session_id = stored_session_ids.get(trace_key) or traces.find_session_id(spans)
        session_key = _compute_live_key(session_id or trace_id)
        if erased_keys.isdisjoint((trace_key, session_key)):
            body = SPANS_ADAPTER.dump_json(spans, exclude_defaults=True)
            content_hash = uow.content.add(body, f"{trace_key} {session_key}")
            parts.append(TracePart(trace=trace_key, session=session_id, key=session_key, spans=content_hash))
            affected_session_ids.add(session_id or trace_id)
        elif trace_key not in erased_keys:  # A new trace of an erased session.
            trace_keys_to_erase.add(trace_key)
    # This must not reject the command: the exporter would drop its spans, and the stored ones would remain.
    if stored_trace_keys := trace_keys_to_erase & stored_session_ids.keys():
        await erasure.erase_linked_content(uow, stored_trace_keys, reject_if_running=False)
    if new_trace_keys := trace_keys_to_erase - stored_trace_keys:
        await uow.record_events(ConversationErased(keys=sorted(new_trace_keys)))
    if not parts:
        return CommandResult()
    await uow.content.flush()
    await uow.record_events(SpansRecorded(parts=parts))
    return CommandResult(counts={"added": await _rebuild_sessions(uow, sorted(affected_session_ids))})


async def _rebuild_sessions(uow: UnitOfWork, session_ids: list[str]) -> int:
    """Record the sessions that are new or have changed, and return their number."""
    stored_sessions = await uow.sessions.find_by_key(list(map(_compute_live_key, session_ids)))
    changed_sessions: list[ManifestEntry] = []
    merged_trace_keys: list[Hash] = []
    for session_id in session_ids:
        session_key = _compute_live_key(session_id)
        hashes_by_trace = await uow.sessions.find_traces(session_key)
        span_hashes = [content_hash for hashes in hashes_by_trace.values() for content_hash in hashes]
        case = traces.build_test_case(session_id, await uow.content.load_spans(span_hashes))
        if not case:
            continue
        stored_session = stored_sessions.get(session_key)
        case.spans = []
        case.source.origin = "otlp"
        case.tags = stored_session.tags if stored_session else []
        entry = manifests.store_test_case(uow, case, session_key)._replace(spans=span_hashes)
        if entry != stored_session:
            changed_sessions.append(entry)
        merged_trace_keys += (trace_key for trace_key in hashes_by_trace if trace_key != session_key)
    if changed_sessions:
        chunk = await uow.content.save_manifest(changed_sessions)
        await uow.record_events(SessionsRecorded(chunk=chunk, merged=merged_trace_keys))
    return len(changed_sessions)
