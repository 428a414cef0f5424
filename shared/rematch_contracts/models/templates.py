"""Request templates. They are rendered as JSON values in one pass, so users' text is never parsed as a template."""

import json
import re
from collections.abc import Callable
from typing import Annotated, Any

import jmespath
from pydantic import AfterValidator

VARIABLES = ("query", "messages", "history", "turn", "session_id", "inputs", "conversation", "source_user_messages")
_PLACEHOLDER = re.compile(r"{{\s*(.+?)\s*}}")


def _validate_jmespath(expression: str) -> str:
    try:
        jmespath.compile(expression)
    except (ValueError, RecursionError):
        raise ValueError(f"{expression!r:.200} is not a JMESPath expression") from None
    return expression


JmesPath = Annotated[str, AfterValidator(_validate_jmespath)]


def _map_strings(template: Any, transform: Callable[[str], Any]) -> Any:
    if isinstance(template, dict):
        return {key: _map_strings(value, transform) for key, value in template.items()}
    if isinstance(template, list):
        return [_map_strings(value, transform) for value in template]
    return transform(template) if isinstance(template, str) else template


def find_variables(template: Any) -> set[str]:
    """Return the variables that `template` references. Raises ValueError for an unknown one or invalid JMESPath."""
    expressions: list[str] = []
    _map_strings(template, lambda text: expressions.extend(_PLACEHOLDER.findall(text)))
    variables = {re.split(r"\W", _validate_jmespath(expression))[0] for expression in expressions}
    if unknown_variables := variables - set(VARIABLES):
        raise ValueError(f"the template has {min(unknown_variables)!r}, which is none of {', '.join(VARIABLES)}")
    return variables


def as_text(value: Any) -> str:
    """Return a string unchanged, None as an empty string, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def render_text(text: str, values: dict[str, Any], escape: Callable[[str], str] = str) -> str:
    return _PLACEHOLDER.sub(lambda match: escape(as_text(jmespath.search(match[1], values))), text)


def render_template(template: Any, values: dict[str, Any]) -> Any:
    """Render every string in `template`. A string that is a single placeholder becomes the value, of any type."""

    def render_string(text: str) -> Any:
        match = _PLACEHOLDER.match(text)
        if match and match.end() == len(text):
            return jmespath.search(match[1], values)
        return render_text(text, values)

    return _map_strings(template, render_string)
