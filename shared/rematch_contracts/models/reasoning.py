"""Separates a model's reasoning from its answer, in tags, message fields and content parts."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details", "thinking_blocks")
"""The message fields that hold reasoning. Gateways repeat one text in several, so the first with any text is used."""
_REASONING_PART_TYPES = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoning_text")
_TEXT_FIELDS = ("thinking", "reasoning", "reasoning_content", "text", "content", "summary")
_CLOSING_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|start|>assistant<|channel|>final<|message|>",  # gpt-oss
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThoughts
}
_OPENING_TAG = re.compile("|".join(map(re.escape, _CLOSING_TAGS)))
_LEADING_TAG = re.compile(rf"\s*({_OPENING_TAG.pattern})")
_FENCE_OR_THINK_TAG = re.compile(r"^[ \t]*(```|<think>)", re.MULTILINE)
_BLOCK_START = re.compile(rf"^[ \t]*(?:{_OPENING_TAG.pattern})|(?:{_OPENING_TAG.pattern})\r?$", re.MULTILINE)
_QUOTE_BEFORE_TAG = re.compile(r"""(?<![^\s(\[])(?:[`"'(“]|\*\*)\Z""")
_CLOSING_QUOTES = {"(": ")", "“": "”"}
_CLOSING_TAG_IN_SENTENCE = re.compile(r" </(?:mm:)?think>[ .,;:?)]")
_SENTENCE_CONTINUATION = re.compile(r"[,:]? [a-z]")
_SECTION_DELIMITER = re.compile(r"\A<\|begin_of_solution\|>|<\|(?:end_of_solution|return|end)\|>\Z")
"""OpenThoughts and gpt-oss write these around a section, in addition to the tags above."""


class SplitText(NamedTuple):
    answer: str
    reasoning: str | None = None
    is_unfinished: bool = False
    """The text ends inside its reasoning. `answer` is then empty."""


def split_reasoning(text: str, *, is_complete: bool = False) -> SplitText:
    """Split `text` at its reasoning tags. Text without reasoning is returned unchanged.

    Reasoning is a tagged block at the start, a `<think>` block that starts a line outside a code fence, or the text
    before an unmatched `</think>`, whose opening tag some chat templates put into the prompt. A tag that the answer
    only mentions is text. If `is_complete`, the model ended `text` itself, so an unclosed tag that starts a sentence
    ("<think> tags hold...") is a mention too. Any other unclosed tag is unfinished reasoning.
    """
    if "<" not in text and "[THINK]" not in text and "◁" not in text:
        return SplitText(text)
    blocks: list[str] = []
    position = 0
    for closing_tag in ("</think>", "</mm:think>"):
        if (end := _find_unmatched_closing_tag(text, closing_tag)) >= 0:
            blocks.append(text[:end])
            position = end + len(closing_tag)
            break
    while match := _LEADING_TAG.match(text, position):
        closing_tag = _CLOSING_TAGS[match[1]]
        end = _find_unquoted_tag(text, closing_tag, match.end())
        if end < 0:
            if is_complete and _SENTENCE_CONTINUATION.match(text, match.end()):
                break
            return SplitText("", join_reasoning(*blocks, text[match.end() :]), is_unfinished=True)
        blocks.append(_SECTION_DELIMITER.sub("", text[match.end() : end].rstrip()))
        position = end + len(closing_tag)
    answer_parts = []
    is_in_fence = False
    for match in _FENCE_OR_THINK_TAG.finditer(text, position):
        if match.start() < position:
            continue
        if match[1] == "```":
            is_in_fence = not is_in_fence
        elif not is_in_fence:
            end = _find_unquoted_tag(text, "</think>", match.end())
            if end < 0:
                if is_complete and _SENTENCE_CONTINUATION.match(text, match.end()):
                    continue
                return SplitText("", join_reasoning(*blocks, text[match.end() :]), is_unfinished=True)
            answer_parts.append(text[position : match.start()])
            blocks.append(text[match.end() : end])
            position = end + len("</think>")
    if not blocks:
        return SplitText(text)
    answer = "".join([*answer_parts, text[position:]]).strip()
    return SplitText(_SECTION_DELIMITER.sub("", answer).strip(), join_reasoning(*blocks))


def is_reasoning_part(part: Mapping[str, Any]) -> bool:
    """Return True if the content part `part` is reasoning. Gemini marks a text part with `thought`."""
    return part.get("type") in _REASONING_PART_TYPES or part.get("thought") is True


def extract_reasoning(fields: Mapping[str, Any], content: Any) -> str | None:
    """Return the readable reasoning in a message's `fields`, or else in the parts of its `content`."""
    for name in REASONING_FIELDS:
        if name in fields and (reasoning := join_reasoning(_collect_text(fields[name]))):
            return reasoning
    if isinstance(content, list):
        return join_reasoning(*(_collect_text(part) for part in content if is_reasoning_part(part)))
    return None


def join_reasoning(*texts: str | None) -> str | None:
    """Join the non-blank `texts` as paragraphs. Return None if there is none."""
    return "\n\n".join(text.strip() for text in texts if text and not text.isspace()) or None


def _collect_text(value: Any) -> str:
    if isinstance(value, list):
        is_summary = all(isinstance(item, dict) and item.get("type") == "summary_text" for item in value)
        return ("\n\n" if is_summary else "").join(map(_collect_text, value))
    if isinstance(value, dict):
        return next((text for name in _TEXT_FIELDS if (text := _collect_text(value.get(name)))), "")
    return value if isinstance(value, str) else ""


def _find_unquoted_tag(text: str, tag: str, start: int) -> int:
    """Return the first index of `tag` from `start` that is not directly within quotes or parentheses, or -1."""
    while (index := text.find(tag, start)) >= 0:
        start = index + len(tag)
        quote = _QUOTE_BEFORE_TAG.search(text, max(index - 2, 0), index)
        if not quote or not text.startswith(_CLOSING_QUOTES.get(quote[0], quote[0]), start):
            break
    return index


def _find_unmatched_closing_tag(text: str, tag: str) -> int:
    """Return the index of a `tag` that ends reasoning without an opening tag, or -1."""
    index = _find_unquoted_tag(text, tag, 0)
    if index < 0 or _CLOSING_TAG_IN_SENTENCE.match(text, max(index - 1, 0)):
        return -1
    line_prefix = text[:index].rpartition("\n")[2]
    if line_prefix.count("`") % 2 and "`" in text[index:].partition("\n")[0]:
        return -1
    # A closing tag that starts a line does not match an opening tag that is mentioned within a line.
    if (_OPENING_TAG if line_prefix else _BLOCK_START).search(text, 0, index):
        return -1
    if text.count("```", 0, index) % 2 and "```" in text[index:]:
        return -1
    try:
        from_json(text)  # The tag is within a string of a JSON answer.
    except ValueError:
        return index
    return -1
