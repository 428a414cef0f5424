import json

import pytest

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.dataset_reader import DatasetReader


@pytest.fixture
def import_file(tmp_path):
    """Return a function that imports bytes, text or a list of JSON records, and returns the test cases and summary."""

    def read_content(name, content, **options):
        if isinstance(content, list):
            content = "\n".join(map(json.dumps, content))
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        reader = DatasetReader(tmp_path / name, ImportOptions(**options))
        return list(reader), reader.summary

    return read_content
