"""Relates the names that gateways and clouds give to one model."""

import re
from functools import lru_cache

BEDROCK_PREFIX = re.compile(
    r"(?:[a-z-]+\.)?(?:ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral|moonshotai|openai|qwen)\."
)
"""An optional inference profile's region, and the developer."""
_BEDROCK_VERSION = re.compile(r"-v?\d+:\d+$|(?<=claude-)(.*)-v\d$")
_SNAPSHOT_SUFFIX = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{8}|\d{4}|00\d|latest)$")


def strip_gateway_spelling(model: str) -> str:
    """Return the developer's own name of `model`, in lowercase. A date or a tag is preserved."""
    name = model.lower()
    if not name.startswith("ft:"):
        name = name.rpartition("/")[2]
    if match := BEDROCK_PREFIX.match(name):
        name = _BEDROCK_VERSION.sub(r"\1", name[match.end() :])
    return name.replace("@", "-").replace("gpt-35", "gpt-3.5")


@lru_cache(maxsize=1024)
def normalize_model_name(model: str) -> tuple[str, str]:
    """Return a name that is equal for all spellings of `model`, and that name without its date or snapshot."""
    name = strip_gateway_spelling(model).replace(".", "-").removesuffix(":latest")
    return name, _SNAPSHOT_SUFFIX.sub("", name)
