"""Serialize test cases as the bodies of `UploadTestCases` commands."""

from collections.abc import Iterable, Iterator

from rematch_contracts.models.conversations import TestCase

_CHUNK_BYTES = 2**18
_BODY_TEMPLATE = b'{"test_cases":[%b]}'


def iter_upload_chunks(cases: Iterable[TestCase]) -> Iterator[bytes]:
    """Yield JSON bodies. Each ends with the test case that brings it to 256 KiB, or with the last one."""
    serialized_cases: list[bytes] = []
    byte_count = 0
    for case in cases:
        serialized_cases.append(case.__pydantic_serializer__.to_json(case, exclude_defaults=True))
        byte_count += len(serialized_cases[-1])
        if byte_count >= _CHUNK_BYTES:
            yield _BODY_TEMPLATE % b",".join(serialized_cases)
            serialized_cases, byte_count = [], 0
    if serialized_cases:
        yield _BODY_TEMPLATE % b",".join(serialized_cases)
