"""Decides from its source whether an Evaluator can read files. Conservative: if unsure, it can."""

import ast
from collections.abc import Iterator
from pathlib import PurePosixPath

from rematch_contracts import ready_made
from rematch_contracts.models.evaluators import Code, EvaluatorDefinition
from rematch_runtime.snapshots.reachability import REFLECTION_IDENTIFIERS, find_reachable_identifiers, parse_statements

_MODULES_WITHOUT_FILE_ACCESS = {
    *("__future__", "abc", "ast", "base64", "bisect", "cmath", "collections", "copy", "csv", "dataclasses"),
    *("datetime", "decimal", "difflib", "enum", "fractions", "functools", "hashlib", "heapq", "html", "itertools"),
    *("json", "math", "numbers", "operator", "random", "re", "statistics", "string", "textwrap", "time", "typing"),
    "unicodedata",
}
_FILE_ACCESS_IDENTIFIERS = {"open", "os", "sys", *REFLECTION_IDENTIFIERS}


def can_read_files(definition: EvaluatorDefinition) -> bool:
    if definition.judge:
        return definition.judge.python is not None
    assert definition.code
    try:
        return not ready_made.is_ready_made(definition.code) and _can_reach_file_access(definition.code)
    except (SyntaxError, ValueError, RecursionError):
        return True


def _can_reach_file_access(code: Code) -> bool:
    statements = parse_statements(code.files.values())
    local_modules = {part for file in code.files for part in PurePosixPath(file).with_suffix("").parts}
    unsafe_identifiers = _FILE_ACCESS_IDENTIFIERS | {
        identifier for statement in statements for identifier in _find_unsafe_imports(statement, local_modules)
    }
    reachable_identifiers = find_reachable_identifiers(statements, code.function)
    return "*" in unsafe_identifiers or not reachable_identifiers.isdisjoint(unsafe_identifiers)


def _find_unsafe_imports(statement: ast.stmt, local_modules: set[str]) -> Iterator[str]:
    """Yield the names that `statement` binds to modules that can read files, or to their members."""
    safe_modules = _MODULES_WITHOUT_FILE_ACCESS | local_modules
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                if (package := alias.name.partition(".")[0]) not in safe_modules:
                    yield alias.asname or package
        elif isinstance(node, ast.ImportFrom) and not node.level and str(node.module).split(".")[0] not in safe_modules:
            yield from (alias.asname or alias.name for alias in node.names)
