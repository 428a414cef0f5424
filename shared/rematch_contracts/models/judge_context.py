"""The parts of a test case that a judge receives besides the turns: prompt variables, system prompt and attachments."""

import re
from functools import lru_cache
from typing import Any

from rematch_contracts.base import Hash, compute_fingerprint
from rematch_contracts.models.conversations import Message, TestCase, extract_text
from rematch_contracts.models.reasoning import is_reasoning_part
from rematch_contracts.models.templates import as_text

# A doubled brace before a quote, as in {{"score": 1}}, is an example of JSON and not a variable.
_PLACEHOLDER = re.compile(r"(?P<escape>\\?){{\s*+(?P<variable>[\w.$][^{}\n]*+)}}")
_VARIABLE = re.compile(r"expected(\..+)?|metadata\..+")
_POSSIBLE_CONTEXT = re.compile(rb'"role":"(?:system|developer)"|"content":\[')


def has_placeholders(prompt: str) -> bool:
    return _PLACEHOLDER.search(prompt) is not None


def validate_variables(prompt: str) -> None:
    """Raise ValueError if `prompt` has an unknown variable."""
    for match in _PLACEHOLDER.finditer(prompt):
        if not match["escape"] and not _VARIABLE.fullmatch(match["variable"].strip()):
            raise ValueError(
                f"the judge's prompt has the unknown variable {match[0]:.100}: use {{{{expected}}}} or"
                " {{metadata.KEY}}. The conversation is sent without a variable, and \\{{ is a literal {{"
            )


def render_prompt(prompt: str, case: TestCase) -> str:
    """Substitute the variables in one pass. Raise ValueError for one that is unknown, or blank in `case`."""
    validate_variables(prompt)

    def render_placeholder(match: re.Match[str]) -> str:
        if match["escape"]:
            return match[0].removeprefix("\\")
        variable = match["variable"].strip()
        text = as_text(_find_value({"expected": case.expected, "metadata": case.metadata}, variable))
        if not text.strip():
            raise ValueError(f"the judge's prompt uses {match[0]}, but test case {case.id!r} has no {variable}")
        return text

    return _PLACEHOLDER.sub(render_placeholder, prompt)


def _find_value(value: Any, path: str) -> Any:
    """Return the value at the dotted `path`, or None. The last key may contain dots, as a table's header can."""
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    key, _, remaining_path = path.partition(".")
    return _find_value(value.get(key), remaining_path)


def get_system_prompt(case: TestCase) -> str:
    """Return the text of the system and developer messages that a replay sends."""
    messages = [message for message in case.get_opening_messages() if message.role in ("system", "developer")]
    return "\n\n".join(extract_text(message.content) for message in messages).strip()


def list_attachments(message: Message) -> list[dict[str, Any]]:
    """Return the content parts that `Turn.request` omits, such as images, audio and files."""
    parts = message.content if isinstance(message.content, list) else []
    return [part for part in parts if not (isinstance(part.get("text"), str) or is_reasoning_part(part))]


def has_context(case_json: bytes) -> bool:
    """Return True if the test case has a system prompt or an attachment. `case_json` is its canonical JSON."""
    if not _POSSIBLE_CONTEXT.search(case_json):
        return False
    case = TestCase.model_validate_json(case_json)
    return bool(get_system_prompt(case)) or any(map(list_attachments, case.get_user_messages()))


@lru_cache(maxsize=1024)
def compute_context_version(version: Hash) -> Hash:
    """Return the scoring version of the judge `version` where it has placeholders, or a test case has context.

    Release 0.1 stored scores under `version` itself, from judges that received none of these.
    """
    return compute_fingerprint(version, "judge context")
