"""Parses a YAML file into a pydantic model, with line numbers in errors."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from rematch_contracts.base import format_validation_errors, get_field_name_hint, sort_validation_errors
from rematch_importers.errors import InvalidFileError

ModelT = TypeVar("ModelT", bound=BaseModel)

_MAX_FILE_BYTES = 2**20
_MAX_NODE_COUNT = 100_000
_TAG_PREFIX = "tag:yaml.org,2002:"
# The values of these keys are read verbatim: version 1.10 is not 1.1, and the label 007 is not 7.
_TEXT_KEYS = {"name", "description", "dataset", "pipeline", "version", "git", "model", "system", "prompt", "labels"}
# Below these keys, the data is the user's, and `_TEXT_KEYS` does not apply.
_FREE_FORM_KEYS = {"parameters", "tools", "inputs", "body", "schema", "options", "prices"}
# Copy-and-paste artifacts, for which the parser reports no cause and sometimes the wrong line.
_SYNTAX_ERROR_HINTS = {
    rb"(?m)^[ -]*([\w.-]+:)?\xc2\xa0": "has a no-break space. Type a plain one",
    rb"(?m)^ *\t": "is indented with a tab. Use spaces",
    rb"(?m)^```": "is a Markdown fence. Remove it",
}


def read_model(path: Path, model_type: type[ModelT]) -> ModelT:
    """Raises InvalidFileError if the file cannot be read, parsed or validated."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InvalidFileError(path, "is larger than 1 MiB")
        source = path.read_bytes()
        loader = yaml.SafeLoader(source)
        root = loader.get_single_node()
        if root is None:
            raise InvalidFileError(path, "is empty")
        _resolve_tags(path, root)
        return model_type.model_validate(loader.construct_document(root))
    except OSError as error:
        raise InvalidFileError(path, error.strerror or str(error)) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise InvalidFileError(path, f"not valid YAML: {error.problem}{_find_syntax_hint(source)}", line) from None
    except yaml.YAMLError:
        raise InvalidFileError(path, "is not UTF-8 text. Save it as UTF-8") from None
    except RecursionError:
        raise InvalidFileError(path, "is nested too deeply") from None
    except ValidationError as error:
        assert root
        errors = sort_validation_errors(error.errors())
        location = errors[0]["loc"]
        has_no_break_space = any("\xa0" in str(segment) for segment in location)
        hint = _find_syntax_hint(source) if has_no_break_space else _build_validation_hint(errors[0], model_type)
        message = format_validation_errors(errors) + hint
        raise InvalidFileError(path, message, _find_line_number(root, location)) from None


def _resolve_tags(path: Path, root: yaml.Node) -> None:
    """Reject duplicate keys, and tag scalars as YAML 1.2 does: `no` and `2027-01-02` are strings."""
    pending = [(root, False, False)]
    for _ in range(_MAX_NODE_COUNT):
        if not pending:
            return
        node, is_text, is_free_form = pending.pop()
        if isinstance(node, yaml.MappingNode):
            seen_keys = set()
            for key, value in node.value:
                if not isinstance(key.value, str) or key.value in seen_keys:
                    raise InvalidFileError(
                        path, f"the key {key.value!r:.60} is repeated or is not text", key.start_mark.line + 1
                    )
                seen_keys.add(key.value)
                if key.value != "<<":
                    key.tag = _TAG_PREFIX + "str"
                pending.append(
                    (value, key.value in _TEXT_KEYS and not is_free_form, is_free_form or key.value in _FREE_FORM_KEYS)
                )
        elif isinstance(node, yaml.SequenceNode):
            pending += ((item, is_text, is_free_form) for item in node.value)
        elif isinstance(node, yaml.ScalarNode) and node.style is None and node.tag != _TAG_PREFIX + "null":
            node.tag = _TAG_PREFIX + ("str" if is_text else _infer_scalar_type(node.value))
    raise InvalidFileError(path, "refers to itself, or expands to too many values")


def _infer_scalar_type(text: str) -> str:
    if text.lower() in ("true", "false"):
        return "bool"
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})", text):
        return "int"
    return "float" if re.fullmatch(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", text) else "str"


def _find_line_number(node: yaml.Node, location: Iterable[str | int]) -> int:
    line = node.start_mark.line
    for segment in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == segment:
                    node, line = value, key.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and isinstance(segment, int) and segment < len(node.value):
            node = node.value[segment]
            line = node.start_mark.line
    return line + 1


def _find_syntax_hint(source: bytes) -> str:
    for pattern, cause in _SYNTAX_ERROR_HINTS.items():
        if match := re.search(pattern, source):
            return f". Line {len(source[: match.end()].splitlines())} {cause}"
    return ""


def _build_validation_hint(problem: Any, model_type: type[BaseModel]) -> str:
    if problem["type"] != "extra_forbidden":
        return ". It has no value" if problem["input"] is None else ""
    if get_field_name_hint(problem):
        return ""
    schema = model_type.model_json_schema()
    fields = {name for model in (schema, *schema.get("$defs", {}).values()) for name in model.get("properties", ())}
    unknown_name = str(problem["loc"][-1])
    matches = get_close_matches(unknown_name.lower(), fields - {unknown_name}, n=1)
    return f". Did you mean {matches[0]}?" if matches else ""
