"""Rematch's exported table: editable, human-readable columns, followed by the complete test case as JSON."""

import re

from pydantic_core import from_json

from rematch_contracts.models.conversations import TestCase, extract_text, parse_arguments
from rematch_contracts.models.imports import ImportOptions
from rematch_contracts.models.templates import as_text
from rematch_importers.columns import COLUMN_OPTIONS
from rematch_importers.format_names import NATIVE_FORMAT
from rematch_importers.import_notes import METADATA_ROLE, ImportNotes
from rematch_importers.json_values import JsonObject
from rematch_importers.table_layouts import JSON_COLUMN, Row, RowParser

NAME = NATIVE_FORMAT
_EDITABLE_COLUMNS = ["id", "question", "expected", "tags"]
HEADERS = [*_EDITABLE_COLUMNS, JSON_COLUMN]
_MAX_CELL_CHARACTERS = 16_000
_UNPRINTABLE_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_FORMULA_ESCAPE = re.compile(r"\A'(?=\s*[=+@-])")


def build_editable_cells(case: TestCase) -> list[str]:
    question = extract_text(case.get_opening_messages()[-1].content)
    texts = (case.id, question, as_text(case.expected), ", ".join(case.tags))
    cells = (_UNPRINTABLE_CHARACTER.sub("", text).strip() for text in texts)
    return [cell if len(cell) <= _MAX_CELL_CHARACTERS else cell[:_MAX_CELL_CHARACTERS] + "…" for cell in cells]


def score_headers(headers: list[str], options: ImportOptions) -> int:
    return 4 if JSON_COLUMN in headers else 0


def build_row_parser(headers: list[str], options: ImportOptions, notes: ImportNotes) -> RowParser:
    for option_name in COLUMN_OPTIONS:
        if getattr(options, option_name):
            raise ValueError(f"the option {option_name} does not apply to a table with the column {JSON_COLUMN}")
    notes.add_roles({header: METADATA_ROLE for header in headers if header not in HEADERS})

    def parse_row(row: Row) -> JsonObject:
        if JSON_COLUMN in row:
            case = TestCase.model_validate(_parse_json_cell(row.pop(JSON_COLUMN)))
            fields = case.model_dump(exclude_defaults=True)
            exported_cells = build_editable_cells(case)
        else:
            fields = {"messages": [{"role": "user"}]}
            exported_cells = [""] * len(_EDITABLE_COLUMNS)
        for column, exported_cell in zip(_EDITABLE_COLUMNS, exported_cells, strict=True):
            cell = row.pop(column, "")
            if column in headers and _normalize_cell(cell) != _normalize_cell(exported_cell):
                _apply_edit(fields, column, _FORMULA_ESCAPE.sub("", cell))
        return fields | {"metadata": fields.get("metadata", {}) | row}

    return parse_row


def _parse_json_cell(cell: str) -> object:
    try:
        return from_json(cell, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"{JSON_COLUMN}: not valid JSON: {error}") from None


def _normalize_cell(cell: str) -> str:
    return _UNPRINTABLE_CHARACTER.sub("", _FORMULA_ESCAPE.sub("", cell)).strip()


def _apply_edit(fields: JsonObject, column: str, cell: str) -> None:
    if column == "question":
        request = next(message for message in fields["messages"] if message["role"] == "user")
        parts = request["content"] if isinstance(request.get("content"), list) else []
        if media_parts := [part for part in parts if "text" not in part]:
            request["content"] = [{"type": "text", "text": cell}, *media_parts]
        else:
            request["content"] = cell or None
    elif column == "tags":
        fields["tags"] = [tag.strip() for tag in cell.split(",") if tag.strip()]
    elif column == "expected" and cell and not isinstance(fields.get("expected"), str | None):
        fields["expected"] = parse_arguments(cell)
    else:
        fields[column] = cell or None
