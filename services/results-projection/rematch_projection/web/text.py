"""Renders replies as safe HTML from Markdown, and highlights the differences between two sides."""

import re
from collections.abc import Container, Sequence
from difflib import SequenceMatcher
from itertools import count
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from rematch_contracts.models.conversations import Turn

MAX_TEXT_LENGTH = 6000
"""Characters of one text that a page shows. The API returns the full text."""
_MAX_COMPARED_WORDS = 600
_MAX_MARKS_IF_DISSIMILAR = 20
_WORD = re.compile(r"\S+")

# Raw HTML stays text, and so do images, which would fetch from other hosts.
_markdown = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table").disable("image")


def _render_marked_words(_: Any, tokens: Sequence[Token], index: int, __: Any, env: dict[str, Any]) -> str:
    def mark_word(word: re.Match[str]) -> str:
        return f"<mark>{word[0]}</mark>" if next(env["word_index"]) in env["differing_indexes"] else word[0]

    return _WORD.sub(mark_word, escape(tokens[index].content)).replace("</mark> <mark>", " ")


_markdown.add_render_rule("text", _render_marked_words)


def truncate_text(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}… ({len(text) - max_length:,} more characters)"


def _extract_words(tokens: list[Token]) -> list[str]:
    texts = (child.content for token in tokens for child in token.children or () if child.type == "text")
    return [word for text in texts for word in _WORD.findall(text)][:_MAX_COMPARED_WORDS]


def _render_tokens(tokens: list[Token], differing_indexes: Container[int] = ()) -> Markup:
    for token in tokens:
        token.attrs.pop("style", None)  # Table alignment; the content security policy allows no inline style.
        if token.type in ("heading_open", "heading_close"):  # An answer's headings are not in the page's outline.
            token.tag, token.attrs = "p", {"class": "heading"} if token.type == "heading_open" else {}
    return Markup(
        _markdown.renderer.render(
            tokens, _markdown.options, {"word_index": count(), "differing_indexes": differing_indexes}
        )
    )


def render_markdown(text: str) -> Markup:
    return _render_tokens(_markdown.parse(truncate_text(text)))


def render_reply_diff(row: list[Turn | None]) -> tuple[list[Markup], bool]:
    """Return each reply's HTML with the differing words marked, and whether the replies differ throughout.

    Replies that differ throughout get no marks.
    """
    replies = [turn.reply if turn else None for turn in row]
    parsed = [_markdown.parse(truncate_text(reply or "")) for reply in replies]
    if len(replies) != 2 or None in replies:
        return [_render_tokens(tokens) for tokens in parsed], False
    left_words, right_words = map(_extract_words, parsed)
    matcher = SequenceMatcher(None, left_words, right_words)
    differing_indexes = set[int](), set[int]()
    for opcode, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        if opcode != "equal":
            differing_indexes[0].update(range(left_start, left_end))
            differing_indexes[1].update(range(right_start, right_end))
    is_dissimilar = matcher.ratio() < 0.5 and sum(map(len, differing_indexes)) > _MAX_MARKS_IF_DISSIMILAR
    return [
        _render_tokens(tokens, () if is_dissimilar else indexes)
        for tokens, indexes in zip(parsed, differing_indexes, strict=True)
    ], is_dissimilar
