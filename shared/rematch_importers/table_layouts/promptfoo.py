"""promptfoo's test CSV: variables, and special columns that start with two underscores."""

import re

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.format_names import PROMPTFOO_FORMAT
from rematch_importers.import_notes import METADATA_ROLE, ImportNotes
from rematch_importers.json_values import JsonObject
from rematch_importers.promptfoo_cases import PromptfooCaseBuilder, render_variables, split_list
from rematch_importers.table_layouts import Row, RowParser

NAME = PROMPTFOO_FORMAT
_SPECIAL_PREFIXES = ("__expected", "__metadata", "__description", "__prefix", "__suffix", "__metric", "__threshold")
_ASSERTION = re.compile(
    r"""(?P<type>(?:not-)?(?:
        i?contains(?:-[a-z]+)? | (?:is|context|model-graded|trace)-[a-z-]+ | rouge-[a-z] | perplexity(?:-score)?
        | equals | regex | starts-with | similar | levenshtein | bleu | gleu | meteor | cost | latency | finish-reason
        | javascript | python | ruby | webhook | fn | eval | grade | llm-rubric | g-eval | factuality | classifier
        | answer-relevance | conversation-relevance | moderation | guardrails | select-best | word-count
        | numeric-match | tool-call-f1 | skill-used | search-rubric | max-score | trajectory:[a-z-]+
    ))(?:\((?P<threshold>\d+(?:\.\d+)?)\))?(?::(?P<value>.*))?""",
    re.VERBOSE | re.DOTALL,
)
_ASSERTION_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_REPLY_COLUMN = "__provideroutput"


def score_headers(headers: list[str], options: ImportOptions) -> int:
    return 3 if any(name.startswith(_SPECIAL_PREFIXES) for name in headers) else 0


def build_row_parser(headers: list[str], options: ImportOptions, notes: ImportNotes) -> RowParser:
    variable_names = sorted(name for name in headers if name and not name.startswith("__"))
    builder = PromptfooCaseBuilder(variable_names, options, notes)
    for name in headers:
        if name.startswith("__"):
            role = "recorded reply" if name == _REPLY_COLUMN else METADATA_ROLE
            notes.add_roles({name: "assertions" if name.startswith("__expected") else role})
        if name.startswith(("__prefix", "__suffix", "__config")):
            notes.add_warning(f"{name} is stored as metadata, and is not applied.")

    def parse_row(row: Row) -> JsonObject:
        variables = {name: row[name] for name in variable_names if name in row}
        assertions = [_parse_assertion(row[name], variables) for name in sorted(row) if name.startswith("__expected")]
        reply = row.pop(_REPLY_COLUMN, None)
        return builder.build_fields(variables, assertions, _parse_metadata(row), reply)

    return parse_row


def _parse_assertion(cell: str, variables: Row) -> JsonObject:
    cell = render_variables(cell, variables)
    if cell.startswith("file://"):
        return {"type": "file", "value": cell}
    match = _ASSERTION.fullmatch(cell)
    if match is None:
        return {"type": "equals", "value": cell}
    assertion: JsonObject = {"type": _ASSERTION_ALIASES.get(match["type"], match["type"])}
    if value := (match["value"] or "").strip():
        assertion["value"] = split_list(value) if match["type"].endswith(("-all", "-any")) else value
    if match["threshold"]:
        assertion["threshold"] = float(match["threshold"])
    return assertion


def _parse_metadata(row: Row) -> JsonObject:
    metadata: JsonObject = {}
    for name, cell in row.items():
        if name.startswith("__") and not name.startswith("__expected"):
            key = name.removeprefix("__metadata:").lstrip("_")
            metadata[key.removesuffix("[]")] = split_list(cell) if key.endswith("[]") else cell
    return metadata
