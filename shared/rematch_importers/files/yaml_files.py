"""Read a YAML file as JSON records: a list of them, or one per document."""

from typing import Any

import yaml

from rematch_contracts.models.conversations import parse_arguments
from rematch_importers.files.base import InputFile, RawRecords, RecordSource, select_values
from rematch_importers.files.text import MAX_RECORD_CHARACTERS, TOO_LONG_MESSAGE, open_text
from rematch_importers.json_values import MAX_DEPTH, sanitize_value

_MAX_FILE_MIB = 8
"""The parser holds a whole document in memory."""
_NODE_SIZE = 8
"""What each value adds to the expanded size, apart from its text."""
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}


def open_source(file: InputFile) -> RecordSource | None:
    """Return None if the file has no records."""
    with open_text(file) as stream:
        text = stream.read(_MAX_FILE_MIB * 2**20 + 1)
    if len(text) > _MAX_FILE_MIB * 2**20:
        raise file.build_error(None, f"a YAML file is limited to {_MAX_FILE_MIB} MiB. Save it as JSON Lines")
    nodes: list[yaml.Node] = []
    try:
        for document in yaml.compose_all(text, yaml.SafeLoader):
            nodes += document.value if isinstance(document, yaml.SequenceNode) else [document]
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else None
        raise file.build_error(line_number, f"not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise file.build_error(None, "not valid YAML: it has a control character, or is nested too deeply") from None
    nodes = [node for node in nodes if node.value != ""]

    def read_records() -> RawRecords:
        converter = _NodeConverter(file)
        return ((node.start_mark.line + 1, converter.convert_node(node)) for node in nodes)

    if not nodes:
        return None
    return RecordSource(next(read_records())[1], None, lambda steps: select_values(read_records(), steps))


class _NodeConverter:
    """Types unquoted scalars as JSON does, so that `no`, `007`, `9:30` and `2027-01-02` stay text."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._expanded_size = 0

    def convert_node(self, node: yaml.Node, depth: int = 0) -> Any:
        self._expanded_size += _NODE_SIZE + len(node.value)
        if self._expanded_size > MAX_RECORD_CHARACTERS:
            raise self._file.build_error(None, f"is {TOO_LONG_MESSAGE} with its aliases expanded")
        if depth >= MAX_DEPTH:
            raise self._file.build_error(node.start_mark.line + 1, f"nested more than {MAX_DEPTH} levels deep")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, depth + 1) for item in node.value]
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins escaped pairs.
        if isinstance(node, yaml.ScalarNode) and node.style is None:
            return _CONSTANTS.get(text.lower(), sanitize_value(parse_arguments(text)))
        return text

    def _convert_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str) or key.value in fields:
                raise self._file.build_error(key.start_mark.line + 1, "a key is repeated or is not text")
            self._expanded_size += len(key.value)
            fields[sanitize_value(key.value)] = self.convert_node(value, depth + 1)
        merged = fields.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self._file.build_error(node.start_mark.line + 1, "the value of << should be a mapping")
            fields = defaults | fields
        return fields
