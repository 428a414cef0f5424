"""Computes the recall and reciprocal rank of the retrieved documents, given a test case's relevant ones."""

import json
import unicodedata
from typing import Any, Literal


def validate_options(options: dict[str, Any]) -> None:
    if options["k"] is not None and options["k"] < 1:
        raise ValueError("k should be 1 or more: omit it to count every document")
    segments = options["relevant"].split(".")
    if segments[0] not in ("expected", "metadata") or "" in segments or segments == ["metadata"]:
        raise ValueError("relevant should be a path in the test case, such as expected or metadata.sources")


def evaluate(
    conversation: Any,
    case: Any,
    *,
    relevant: str = "expected",
    by: Literal["id", "text"] = "id",
    k: int | None = None,
) -> dict[str, Any] | None:
    relevant_items = _get_relevant_items(case, relevant, by)
    if not relevant_items:
        return None
    documents = conversation.documents
    if by == "id" and documents and all(document.id is None for document in documents):
        raise ValueError("the documents have no ids: have the pipeline return them, or set by: text")
    if by == "text" and documents and not any(document.content for document in documents):
        raise ValueError("the documents have no text: have the pipeline return it, or set by: id")
    # A document that is retrieved more than once has only its first rank.
    ranked_documents = list(dict.fromkeys((document.id, document.content) for document in documents))[:k]
    retrieved_items: set[str] = set()
    reciprocal_rank = 0.0
    for rank, (document_id, content) in enumerate(ranked_documents, start=1):
        if by == "id":
            matches = relevant_items.keys() & {document_id}
        else:
            text = _normalize_passage(content)
            matches = {passage for passage in relevant_items if passage in text}
        if matches and not retrieved_items:
            reciprocal_rank = 1 / rank
        retrieved_items |= matches
    recall = len(retrieved_items) / len(relevant_items)
    missing_items = [item for item in relevant_items if item not in retrieved_items]
    rationale = f"Not retrieved: {json.dumps(missing_items, ensure_ascii=False):.300}"
    return {"recall": (recall, rationale) if missing_items else recall, "mrr": reciprocal_rank}


def _get_relevant_items(case: Any, path: str, by: str) -> dict[str, None]:
    """Return the ids or passages at `path` in `case`, as an ordered set."""
    attribute, *keys = path.split(".")
    value = getattr(case, attribute)
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    items = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
    if not all(type(item) in (str, int, float) for item in items):
        raise ValueError(f"{path} should be one {by} or a list of them: set relevant to where the test case has those")
    return dict.fromkeys(filter(None, (str(item) if by == "id" else _normalize_passage(str(item)) for item in items)))


def _normalize_passage(text: str) -> str:
    """Ignore case and whitespace, since chunking often changes line breaks."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())
