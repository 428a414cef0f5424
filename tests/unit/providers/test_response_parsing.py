"""Parsing of retrieved documents."""

import pytest

from rematch_contracts.models.conversations import Document
from rematch_providers import response_parsing


@pytest.mark.parametrize(
    ("raw_document", "expected"),
    [
        (
            {"id": "c", "content": "a", "document": {"id": "d"}},
            Document(id="c", content="a", metadata={"document": {"id": "d"}}),
        ),
        ({"text": "a", "document": "manual.pdf"}, Document(content="a", metadata={"document": "manual.pdf"})),
        ({"document": {"id": "d", "content": "a"}, "score": "0.5"}, Document(id="d", content="a", score=0.5)),
        ({"id": ["langchain", "Document"], "kwargs": {"page_content": "a"}}, Document(content="a")),
        (["a", 0.9], Document(content="a", score=0.9)),
    ],
)
def test_a_document_is_unwrapped_unless_the_outer_object_has_text(raw_document, expected):
    assert response_parsing.parse_documents([raw_document]) == [expected]
