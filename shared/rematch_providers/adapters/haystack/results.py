"""Extracts the answer, token usage, tool calls and documents from a pipeline's result."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rematch_contracts.models.conversations import Document, Message, ToolCall, Usage, extract_text
from rematch_contracts.models.providers import Haystack
from rematch_contracts.models.reasoning import is_reasoning_part, join_reasoning
from rematch_contracts.models.templates import as_text
from rematch_providers import response_parsing
from rematch_providers.adapters.http_bodies import search_path
from rematch_providers.exchange import PipelineRequest, PipelineResponse, RawResponse, parse_json_body

JsonObject = dict[str, Any]

_ANSWER_FIELDS = ("answer", "answers", "last_message", "replies", "reply", "response", "output", "result", "messages")


def parse_response(endpoint: Haystack, raw_response: RawResponse, request: PipelineRequest) -> PipelineResponse:
    output = parse_json_body(raw_response.body)
    result = _get_field(output, "result")
    user_texts = [extract_text(message.content) for message in request.messages if message.role == "user"]
    nodes = list(_iter_nodes(result))
    messages = _collect_new_messages(nodes, user_texts)
    answer = _find_answer_text(_select_exit_messages(result), endpoint.answer, user_texts)
    metas = [message["meta"] for message in messages]
    reasoning = join_reasoning(*(message["reasoning"] for message in messages))
    reasoning_field: JsonObject = {"reasoning_content": reasoning} if reasoning else {}
    return PipelineResponse(
        message=None if answer is None else Message(role="assistant", content=answer, **reasoning_field),
        seconds=raw_response.seconds,
        output=output,
        llm_calls=_collect_usage(metas, nodes, endpoint.model),
        tool_calls=_collect_tool_calls(messages, nodes),
        documents=_collect_documents(nodes),
        is_truncated=any(_get_field(node, "finish_reason") in ("length", "content_filter") for node in metas + nodes),
        is_complete=any(_get_field(node, "finish_reason") == "stop" for node in metas + nodes),
    )


def _get_field(value: Any, name: str) -> Any:
    """Hayhooks serializes a ChatMessage's fields with a leading underscore, and `to_dict` without one."""
    return value.get(name, value.get(f"_{name}")) if isinstance(value, dict) else None


def _get_list(value: Any, name: str) -> list[Any]:
    items = _get_field(value, name)
    return items if isinstance(items, list) else []


def _get_first_item(value: Any) -> Any:
    """Return the first item of a non-empty list, and any other `value` unchanged."""
    return value[0] if isinstance(value, list) and value else value


def _is_message(value: Any) -> bool:
    has_only_tool_calls = bool(_get_list(value, "tool_calls")) and value.keys().isdisjoint(_ANSWER_FIELDS)
    has_content = _get_field(value, "content") is not None or has_only_tool_calls
    return _get_field(value, "role") in ("system", "user", "assistant", "tool") and has_content


def _is_plain_object(value: Any) -> bool:
    """Return True for an object that is neither a ChatMessage nor a Haystack Answer."""
    return isinstance(value, dict) and not _is_message(value) and not value.keys() >= {"data", "query"}


def _iter_nodes(value: Any) -> Iterator[Any]:
    """Yield each list and object, without descending into messages and documents, whose content is arbitrary."""
    if isinstance(value, list):
        yield value
        for item in value:
            if not _is_message(item):
                yield from _iter_nodes(item)
    elif isinstance(value, dict):
        yield value
        if not _is_message(value):
            for name, child in value.items():
                if name not in ("documents", "document"):
                    yield from _iter_nodes(child)


def _normalize_message(message: Any) -> JsonObject:
    """Accept Haystack's formats, and OpenAI's, which a pipeline wrapper may return."""
    parts = _get_list(message, "content") or [{"text": _get_field(message, "content")}]
    texts = [_get_field(part, "text") for part in parts if isinstance(part, dict) and not is_reasoning_part(part)]
    reasoning_texts = [_get_field(_get_field(part, "reasoning") or part, "reasoning_text") for part in parts]
    calls = [_get_field(part, "tool_call") or part for part in parts]
    results = [_get_field(part, "tool_call_result") or part for part in parts]
    return {
        "role": _get_field(message, "role"),
        "text": "".join(text for text in texts if isinstance(text, str)),
        "reasoning": join_reasoning(*(text for text in reasoning_texts if isinstance(text, str))),
        "tool_calls": [call for call in calls if _get_field(call, "tool_name")] or _get_list(message, "tool_calls"),
        "tool_call_id": _get_field(message, "tool_call_id"),
        "tool_results": [result for result in results if _get_field(result, "origin")],
        "meta": _get_field(message, "meta"),
    }


def _find_new_messages(node: Any, user_texts: list[str]) -> list[JsonObject]:
    """Return the assistant and tool messages of `node` that follow this turn's request, `user_texts[-1]`.

    A prompt template may have wrapped the request in other text, and a hook may have added user messages.
    """
    items = node if isinstance(node, list) else [node]
    messages = [_normalize_message(item) for item in items if _is_message(item)]
    texts_by_index = {index: message["text"] for index, message in enumerate(messages) if message["role"] == "user"}
    request_index = max(texts_by_index, default=-1)
    if texts_by_index:
        request_text, last_text = user_texts[-1], texts_by_index[request_index]
        if last_text != request_text and last_text in user_texts:  # `node` ends in an earlier turn.
            return []
        candidates = list(texts_by_index.items())[len(user_texts) - 1 :]
        matches = [index for index, text in candidates if text == request_text]
        if not matches:
            matches = [index for index, text in texts_by_index.items() if request_text in text]
        request_index = max(matches, default=request_index)
    return [
        message
        for message in messages[request_index + 1 :]
        # Choices after the first repeat its usage.
        if message["role"] in ("assistant", "tool") and not _get_field(message["meta"], "index")
    ]


def _collect_new_messages(nodes: list[Any], user_texts: list[str]) -> list[JsonObject]:
    """Deduplicate across `nodes`: one message can occur in `replies`, in `last_message` and in `all_messages`."""
    counts: Counter[str] = Counter()
    for node in nodes:
        counts |= Counter(json.dumps(message) for message in _find_new_messages(node, user_texts))
    return [json.loads(message) for message in counts.elements()]


def _select_exit_messages(value: Any) -> Any:
    """In the output of each Agent that ends on tool results, retain only the result of its exit tool, if any."""
    if not _is_plain_object(value):
        return value
    messages = _get_list(value, "messages") or [value.get("last_message")]
    exit_reason = value.get("exit_reason")
    if not exit_reason or _get_field(messages[-1], "role") != "tool":
        return {name: _select_exit_messages(child) for name, child in value.items()}
    exit_messages = [message for message in messages if exit_reason in _list_result_tool_names(message)]
    return value | {"messages": exit_messages[-1:], "last_message": exit_messages[-1] if exit_messages else None}


def _list_result_tool_names(message: Any) -> list[Any]:
    results = _normalize_message(message)["tool_results"]
    return [_get_field(_get_field(result, "origin"), "tool_name") for result in results]


def _find_answer_text(result: Any, path: str | None, user_texts: list[str]) -> str | None:
    if not path:
        answer = next(_iter_answer_candidates(result), None) if _is_plain_object(result) else result
        return _extract_answer_text(answer, user_texts)
    answer = search_path(path, result)
    text = _extract_answer_text(answer, user_texts)
    if text is not None or not answer:
        return text
    # Structured data is an answer. Messages or Haystack Answers without a reply are not.
    first_item = _get_first_item(answer)
    is_structured_data = _is_plain_object(first_item) or not isinstance(first_item, dict)
    return as_text(answer) if is_structured_data else None


def _iter_answer_candidates(outputs: JsonObject) -> Iterator[Any]:
    """Yield the most likely answer first. `outputs` lists components in execution order."""
    if outputs.get("exit_reason") == "max_agent_steps":
        yield None
    for value in (outputs[name] for name in _ANSWER_FIELDS if name in outputs):
        if _is_plain_object(value):
            yield from _iter_answer_candidates(value)
        else:
            yield value
    for name in reversed(outputs):
        if name not in _ANSWER_FIELDS and _is_plain_object(outputs[name]):
            yield from _iter_answer_candidates(outputs[name])


def _extract_answer_text(answer: Any, user_texts: list[str]) -> str | None:
    if messages := _find_new_messages(answer, user_texts):  # An Agent may exit on a tool result.
        return str(messages[-1]["text"] or "\n".join(map(_extract_result_text, messages[-1]["tool_results"])))
    answer = _get_first_item(answer)
    if isinstance(answer, dict) and not _is_plain_object(answer):
        answer = answer.get("data")
    return as_text(answer) if isinstance(answer, str | int | float) else None


def _extract_result_text(tool_result: JsonObject) -> str:
    text = "".join(as_text(_get_field(part, "text")) for part in _get_list(tool_result, "result"))
    return text or as_text(tool_result.get("result"))


def _collect_usage(metas: list[Any], nodes: list[Any], default_model: str | None) -> list[Usage | None]:
    def parse_usage(node: Any, field: str = "usage", model: Any = None) -> Usage | None:
        model = model or _get_field(node, "model") or default_model
        return response_parsing.parse_usage(_get_field(node, field), model)

    # An Agent's `token_usage` total is used only if its output omits `messages`.
    agents = [node for node in nodes if parse_usage(node, "token_usage") and not _get_list(node, "messages")]
    last_metas = [_get_field(_get_field(agent, "last_message"), "meta") for agent in agents]
    usages = [
        parse_usage(meta)
        for meta in metas
        if (_get_field(meta, "model") or _get_field(meta, "usage")) and meta not in last_metas
    ]
    for agent, last_meta in zip(agents, last_metas, strict=True):
        usages.append(parse_usage(agent, "token_usage", _get_field(last_meta, "model")))
    counted_usages = [_get_field(meta, "usage") for meta in metas]
    for node in filter(_is_plain_object, nodes):
        raw_usage = _get_field(node, "usage")
        if raw_usage not in counted_usages and (usage := parse_usage(node)):
            counted_usages.append(raw_usage)
            usages.append(usage)
    return usages or [None]


def _collect_tool_calls(messages: list[JsonObject], nodes: list[Any]) -> list[ToolCall]:
    calls: list[JsonObject] = []
    for message in messages:
        calls += message["tool_calls"]
        for call in calls:
            if message["tool_call_id"] and _get_field(call, "id") == message["tool_call_id"]:
                call.setdefault("result", message["text"])
        for result in message["tool_results"]:
            origin = result["origin"]
            if isinstance(origin, dict):
                if origin not in calls:  # Calls are compared by value, since some providers assign no ids.
                    calls.append(origin)
                calls[calls.index(origin)] = origin | {"result": _extract_result_text(result)}
    if not calls:
        calls = [call for node in nodes if _is_plain_object(node) for call in _get_list(node, "tool_calls")]
    return response_parsing.parse_tool_calls(calls)


def _collect_documents(nodes: list[Any]) -> list[Document]:
    documents: dict[str, Document] = {}
    for node in nodes:
        for document in response_parsing.parse_documents(_get_list(node, "documents") or _get_field(node, "document")):
            documents.setdefault(document.id or document.content, document)
    return list(documents.values())
