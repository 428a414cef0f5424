"""Build a test case from a promptfoo test's variables and assertions, whichever file type holds them."""

import re
from typing import Any

from rematch_contracts.models.assertion_types import METADATA_KEY
from rematch_contracts.models.assertions import Assertion
from rematch_contracts.models.imports import ImportOptions
from rematch_contracts.models.templates import as_text
from rematch_importers.cell_values import parse_messages, parse_reply, parse_tags
from rematch_importers.columns import (
    EXPECTED_HEADERS,
    QUESTION_HEADERS,
    SYSTEM_HEADERS,
    find_unique_column,
    select_column,
)
from rematch_importers.import_notes import ImportNotes
from rematch_importers.json_values import JsonObject

_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_LIST_ITEM = re.compile(r'\s*"((?:[^"\\]|\\.|"")*+)"\s*(?=,|\Z)|((?:\\,|[^,])+)', re.DOTALL)


class PromptfooCaseBuilder:
    def __init__(self, variable_names: list[str], options: ImportOptions, notes: ImportNotes) -> None:
        """Raise ValueError if an option names no variable, or if two variables could be the question."""
        self._notes = notes
        self._question = select_column(variable_names, options.question_column, QUESTION_HEADERS, "question_column")
        self._reply = select_column(variable_names, options.reply_column, (), "reply_column")
        self._expected = select_column(variable_names, options.answer_column, (), "answer_column")
        if self._expected is None:
            self._expected = find_unique_column(set(variable_names) - {self._question, self._reply}, EXPECTED_HEADERS)
        input_names = [name for name in variable_names if name not in (self._expected, self._reply)]
        if self._question is None and len(input_names) == 1:
            self._question = input_names[0]
        roles = dict.fromkeys(variable_names, "inputs" if self._question else "question and inputs")
        for name, role in (self._question, "question"), (self._reply, "recorded reply"), (self._expected, "expected"):
            if name:
                roles[name] = role
        notes.add_roles(roles)
        if (system := find_unique_column(input_names, SYSTEM_HEADERS)) and system != self._question:
            notes.add_warning(f"The variable {system} is passed in inputs, not as a system prompt.")

    def build_fields(
        self, variables: JsonObject, assertions: list[JsonObject], metadata: JsonObject, reply: Any
    ) -> JsonObject:
        """Raise ValueError if `variables` give no question. Mutates `metadata`."""
        inputs = {name: value for name, value in variables.items() if name not in (self._expected, self._reply)}
        messages = self._build_question(inputs)
        inputs.pop(self._question or "", None)
        reply = variables.get(self._reply) if self._reply else reply
        if reply is not None:
            messages += parse_reply(reply)
        if assertions:
            metadata[METADATA_KEY] = assertions
        tags = metadata.get("tags", [])
        return {
            "messages": messages,
            "expected": variables.get(self._expected) if self._expected else _find_expected(assertions),
            "inputs": inputs,
            "tags": parse_tags(split_list(tags) if isinstance(tags, str) else tags) or [],
            "metadata": metadata,
        }

    def _build_question(self, inputs: JsonObject) -> list[JsonObject]:
        for name, value in inputs.items():
            if isinstance(value, str) and value.startswith("file://"):
                if self._question in (None, name):
                    raise ValueError(f"the variable {name} refers to a file. Replace it with the file's text")
                self._notes.add_warning(f"The variable {name} refers to a file, which is not read.")
        if self._question is None:
            # The prompt template that combines the variables is in promptfoo's configuration.
            text = "\n".join(f"{name}: {as_text(value)}" for name, value in inputs.items())
            if not text:
                raise ValueError("has no variable to use as the question")
            return [{"role": "user", "content": text}]
        question = inputs.get(self._question)
        if question in (None, ""):
            raise ValueError(f"the column {self._question} is empty")
        return parse_messages(question) or [{"role": "user", "content": as_text(question)}]


def render_variables(value: Any, variables: JsonObject) -> Any:
    """Replace each `{{name}}` in a string or in a list's strings. An unknown name is left as it is."""
    if isinstance(value, list):
        return [render_variables(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    # A table's headers are in lower case.
    return _VARIABLE.sub(
        lambda match: as_text(variables.get(match[1], variables.get(match[1].lower(), match[0]))), value
    )


def split_list(cell: str) -> list[str]:
    """Split `cell` at commas that are neither in double quotes nor escaped with a backslash."""
    items = (
        re.sub(r'["\\]"', '"', quoted) if quoted else plain.strip().replace("\\,", ",")
        for quoted, plain in _LIST_ITEM.findall(cell)
    )
    return list(filter(None, items))


def _find_expected(assertions: list[JsonObject]) -> Any:
    """Return the value of the first `equals` assertion that compares the whole answer with a literal value."""
    for assertion in assertions:
        if assertion.get("type") == "equals" and "transform" not in assertion and assertion.get("value") is not None:
            value = assertion["value"]
            if not Assertion(type="equals", value=value).find_unsupported_feature():
                return value
    return None
