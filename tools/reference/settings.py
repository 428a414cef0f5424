"""Renders the settings reference from the services' Settings classes."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, get_args, get_origin

from pydantic import SecretStr
from pydantic.fields import FieldInfo

from rematch_coordinator.settings import CoordinatorSettings
from rematch_projection.__main__ import ProjectionSettings
from rematch_providers.settings import CallSettings
from rematch_runtime.settings import Settings
from rematch_scoring.__main__ import ScoringSettings
from tools.reference.markdown import format_code, join_blocks, join_sentences, render_document, render_table

_HEADINGS = ("Variable", "Default", "Means")
SETTINGS_CLASSES = {
    "Every service": Settings,
    "experiment-coordinator": CoordinatorSettings,
    "replay, guide and scoring": CallSettings,
    "scoring": ScoringSettings,
    "results-projection": ProjectionSettings,
}
# The CLI reads these directly from the environment, since importing a Settings class would slow its startup.
_CLIENT_VARIABLES = {
    "The command line and the client": [
        ("REMATCH_URL", "", "A server. Without it, the embedded stack is used, and started if need be."),
        ("REMATCH_API_KEY", "", "The key for that server."),
        ("REMATCH_WORKSPACE", "`default`", "The workspace."),
        ("REMATCH_SERVE_KEY", "", "The key that `rematch serve` asks for. Without it, one is made and printed."),
    ],
    "The embedded stack": [
        ("REMATCH_HOME", "`~/.rematch`", "The stack's folder."),
        ("REMATCH_CACHE", "`~/.cache/rematch`", "Where Kafka's jars are kept. The default follows `XDG_CACHE_HOME`."),
        ("REMATCH_MAVEN_MIRROR", "", "A Maven repository to fetch them from, in place of Maven Central."),
        ("REMATCH_IDLE_SECONDS", "`600`", "Idle time before a stack stops, unless `rematch up` started it."),
    ],
}


def read_field_docstrings(settings_class: type[Settings]) -> dict[str, str]:
    """Return each field's docstring. Having pydantic read them would make every service parse its source at startup."""
    module = ast.parse(inspect.getsource(inspect.getmodule(settings_class) or settings_class))
    [body] = [
        node.body for node in module.body if isinstance(node, ast.ClassDef) and node.name == settings_class.__name__
    ]
    docstrings_by_field = {}
    for statement, next_statement in pairwise([*body, None]):
        match statement, next_statement:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                docstrings_by_field[name] = docstring
            case ast.AnnAssign(target=ast.Name(id=name)), _:
                docstrings_by_field[name] = ""
    return docstrings_by_field


def _format_default(field: FieldInfo, description: str) -> str:
    if field.is_required():
        return "required"
    if "By default" in description:  # The default is computed, and may differ between machines.
        return ""
    return "" if field.default_factory or field.default in (None, SecretStr("")) else format_code(field.default)


def _iter_rows(settings_class: type[Settings]) -> Iterator[tuple[str, ...]]:
    for name, description in read_field_docstrings(settings_class).items():
        if field := settings_class.model_fields.get(name):
            variable = field.validation_alias or f"{settings_class.model_config['env_prefix']}{name}".upper()
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            choices_text = f"One of {', '.join(map(format_code, choices))}." if choices else None
            yield format_code(variable), _format_default(field, description), join_sentences(description, choices_text)


def render_page() -> str:
    groups = {
        title: [(format_code(name), *cells) for name, *cells in rows] for title, rows in _CLIENT_VARIABLES.items()
    }
    groups |= {title: list(_iter_rows(settings_class)) for title, settings_class in SETTINGS_CLASSES.items()}
    return render_document(
        "Settings reference",
        "All are environment variables. [Operating](../operating.md) explains how to run the services, and"
        " [Access](../access.md) keys, users' code and the address rules.",
        *(join_blocks(f"## {title}", render_table(_HEADINGS, rows)) for title, rows in groups.items()),
    )
