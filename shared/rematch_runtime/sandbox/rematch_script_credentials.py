"""Finds the credentials that a script holds, wherever it got them. Standard library only."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

# Stricter than for environment variables: `key` and `order_key` are common names for ids that an answer contains.
_CREDENTIAL_NAME = re.compile(
    r"(?:password|passwd|passphrase|secret|(?:api|access|private|secret|signing)[_-]?key|authorization|credential"
    r"|(?:^|[_-])(?:pw|pwd|pass|dsn|token)|(?:api|auth|access|refresh)token)s?\d*$",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{2,80})["']?[ \t]*[=:][ \t]*(?=["']?(?:Bearer )?([^\s"',;&]{1,1024}))""")
_URL_WITH_PASSWORD = re.compile(r"://[^/:@\s]*:[^/\s]+@")
_MAX_VALUE_LENGTH = 4096
_MAX_ITEM_COUNT = 500

Variable = tuple[str, str]
"""A name and a value, which `rematch_redaction` classifies as it does an environment variable."""


@lru_cache(maxsize=1024)
def _to_variable_name(name: str) -> str:
    """Return `name` as an environment variable's, or "" if only the format of its value can show a credential."""
    if name.isupper():
        return name
    return re.sub(r"\W", "_", name).upper() if _CREDENTIAL_NAME.search(name) else ""


def iterate_assignments(text: str) -> Iterator[Variable]:
    """Yield the candidates in `text`: `name=value`, `"name": "value"` and URLs with a password."""
    for name, value in _ASSIGNMENT.findall(text):
        if variable_name := _to_variable_name(name):
            yield variable_name, value
    yield from (("", url) for url in _URL_WITH_PASSWORD.findall(text))


def iterate_variables(value: object, depth: int, name: str = "") -> Iterator[Variable]:
    """Yield the candidates in `value`, searching containers down to `depth` levels."""
    if isinstance(value, (str, bytes)):
        if len(value) <= _MAX_VALUE_LENGTH:
            text = value if isinstance(value, str) else value.decode(errors="replace")
            if (variable_name := _to_variable_name(name)) or "://" in text:
                yield variable_name, text
    elif depth and isinstance(value, dict):
        for key, item in list(islice(value.items(), _MAX_ITEM_COUNT)):
            yield from iterate_variables(item, depth - 1, str(key))
    elif depth and isinstance(value, (list, tuple)):
        for item in value[:_MAX_ITEM_COUNT]:
            yield from iterate_variables(item, depth - 1, name)
