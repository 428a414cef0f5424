"""Redacts the values of credential variables from text. It also runs in the user's interpreter: standard library only.

There it is imported as a top-level module, so its name has a prefix that no user's module has.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from urllib.parse import unquote

REPLACEMENT = "[secret]"

_CREDENTIAL_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?\d*(?:_|$)"
    r"|(?:^|_)(?:PASS|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|DSN|JWT|WEBHOOK|CONNECTION_STRING)(?:_|$)|_PWD?$"
)
# These names contain a credential word, but usually hold a setting: PARTITION_KEY, EOS_TOKEN, AUTH_MODE.
_SETTING_NAME = re.compile(
    r"(?:^|_)(?:PRIMARY|FOREIGN|SORT|PARTITION|ROUTING|CACHE|PROJECT|OBJECT|S3|EOS|BOS|PAD|STOP|MAX|MIN)_(?:KEY|TOKEN)"
    r"|_(?:NAME|USER|USERNAME|TYPE|MODE|METHOD|HEADER|PREFIX|FILE|PATH|DIR|HOST|DOMAIN|REGION|LIMIT|TTL)$"
)
_MAX_SETTING_LENGTH = 23
_KEY_PREFIX = "sk-|sk_|AIza|gh[opsu]_|github_pat_|glpat-|hf_|gsk_|xai-|xox[abp]-"
_CREDENTIAL_VALUE = re.compile(rf"(?:{_KEY_PREFIX}|eyJ)\S{{16,}}")
# Stricter, since it searches any text: a key starts a word or follows an escape, and has a long alphanumeric part.
_KEY_IN_TEXT = re.compile(
    rf"(?=[sAghx])(?:(?<![\w/+-])|(?<=\\[nt])|(?<=%20|%3D))(?:AIza[\w-]{{35}}(?![\w/+-])"
    rf"|(?!AIza)(?:{_KEY_PREFIX})(?=[\w-]{{20}})[\w-]{{0,200}}?[A-Za-z0-9]{{16}}[\w-]*)",
    re.ASCII,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_URL_ORIGIN = re.compile(r"\w+://[^/@\s]+/?")
_AUTHORIZATION_SCHEME = re.compile(r"^(?:Bearer|Basic|Token) +", re.IGNORECASE)
_NON_SECRET_VALUES = {"true", "false", "none", "null", "enabled", "disabled"}
_HTML_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_MIN_LENGTH = 4
_PLACEHOLDER = re.compile(r".{0,7}|[A-Za-z]{0,11}|\d{0,11}|\d*\.\d+")
# Local model servers ignore the API key, and document values such as lm-studio and sk-no-key-required.
_PLACEHOLDER_WORD = re.compile(
    "lm|studio|lmstudio|ollama|vllm|local|sk|api|key|token|no|not|none|needed|required|used|unused|set|empty|dummy|fake"
    r"|placeholder|any|anything|your|here|change|me|changeme|x+|my|test|demo|dev|example|secret|password|\d{1,4}",
    re.IGNORECASE,
)
# A typed word, unlike a generated key: one letter case, a vowel or an acronym, and digits only at the end.
_TYPED_WORD = re.compile(
    r"(?!.*(?i:[b-df-hj-np-tv-xz]{5}))(?=.*(?i:[aeiouy])|.{0,4}$|\d+$)(?:[A-Z]?[a-z]{1,11}|[A-Z]{1,11})?\d{0,6}"
)
_MAX_TYPED_WORD_COUNT = 3
_API_KEY_NAME = re.compile("API_?KEY|TOKEN")
_JSON_STRING_OR_NUMBER = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*')
# INTENT_KEY=order_status is probably a setting that a correct answer contains; DB_PASSWORD=order_status is not.
_UNAMBIGUOUS_NAME = re.compile("API_?KEY|TOKEN|SECRET|PASS|PW|DSN")
_DEPLOYMENT_SUFFIX = re.compile(r"(?:_(?:PROD|PRODUCTION|STAGING|DEV|TEST|LOCAL|\d+))+$")
_WORD_SEPARATOR = re.compile(r"[ _./:@,'?=-]")
_WORD = re.compile(r"[^\W\d]{0,15}|\d{0,11}|\w{0,3}")


def _iterate_credentials(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Yield each credential in `value`, with the name that classifies it."""
    for password in _URL_PASSWORD.findall(value):
        yield from (("PASSWORD", password), ("PASSWORD", unquote(password)))
    is_setting = _SETTING_NAME.search(name) and len(value) <= _MAX_SETTING_LENGTH
    if not (_CREDENTIAL_VALUE.fullmatch(value) or (_CREDENTIAL_NAME.search(name) and not is_setting)):
        return
    is_path = value.startswith("/") and os.path.exists(value)  # noqa: PTH110  # Path.exists raises on a long name.
    if not (is_path or _URL_ORIGIN.fullmatch(value)):
        lines = [_AUTHORIZATION_SCHEME.sub("", line.strip()) for line in value.splitlines()]
        yield from ((name, line) for line in lines)  # A line matches however a newline is escaped.


def _has_only_placeholder_words(credential: str) -> bool:
    return all(map(_PLACEHOLDER_WORD.fullmatch, _WORD_SEPARATOR.split(credential)))


def is_placeholder_key(api_key: str) -> bool:
    """Return True if `api_key` can be ordinary text. Providers issue random keys, so a short phrase is not one."""
    if len(api_key) < 8 or _has_only_placeholder_words(api_key):
        return True
    words = _WORD_SEPARATOR.split(api_key)
    return (
        len(api_key) <= _MAX_SETTING_LENGTH
        and all(map(_TYPED_WORD.fullmatch, words))
        and (len(words) <= _MAX_TYPED_WORD_COUNT or any(map(_PLACEHOLDER_WORD.fullmatch, filter(str.isalpha, words))))
    )


def _can_be_ordinary_text(name: str, credential: str) -> bool:
    if _PLACEHOLDER.fullmatch(credential) or _has_only_placeholder_words(credential):
        return True
    if _API_KEY_NAME.search(name) and is_placeholder_key(credential):  # A phrase can be a real password.
        return True
    if not all(map(_WORD.fullmatch, _WORD_SEPARATOR.split(credential))):
        return False
    # The last word says what a variable holds: PASSWORD_RESET_URL is a URL, and PASS_LABEL is a label.
    last_word = _DEPLOYMENT_SUFFIX.sub("", name).rpartition("_")[2]
    if not _CREDENTIAL_NAME.search(f"_{last_word}"):
        return True
    return len(credential) <= _MAX_SETTING_LENGTH and not _UNAMBIGUOUS_NAME.search(name)


def find_credentials(environment: Mapping[str, str], *, include_ordinary_text: bool = True) -> set[str]:
    """Return the values in `environment` that are credentials, judged by variable name and by value format."""
    return {
        credential
        for variable, value in environment.items()
        for name, credential in _iterate_credentials(variable.upper(), value.strip())
        if len(credential) >= _MIN_LENGTH and credential.lower() not in _NON_SECRET_VALUES
        if include_ordinary_text or not _can_be_ordinary_text(name, credential)
    }


def find_provider_key(text: str) -> "re.Match[str] | None":
    """Return the first match in `text` of a well-known API key format."""
    # Searching for the literal prefixes first is several times faster than `_KEY_IN_TEXT.search`.
    matches = (_KEY_IN_TEXT.match(text, prefix.start()) for prefix in re.finditer(_KEY_PREFIX, text))
    return next(filter(None, matches), None)


def _build_character_pattern(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    percent_encoded = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    escapes = rf"\\{{1,2}}u{code:04x}|{percent_encoded}|&#x{code:x};|&#{code};"
    if character in _HTML_ENTITIES:
        escapes += f"|{_HTML_ENTITIES[character]}"
    return rf"(?:\\{{0,3}}{re.escape(character)}|(?i:{escapes}))"


def build_pattern(secret: str) -> str:
    """Return a regular expression for `secret`, literal or escaped for JSON (also nested JSON), a URL or HTML."""
    return "".join(map(_build_character_pattern, secret))


@lru_cache(maxsize=256)
def _compile_pattern(secret: str) -> re.Pattern[str]:
    pattern = build_pattern(secret)
    return re.compile(pattern if len(secret) >= 8 else rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])")


def _is_json_container(text: str) -> bool:
    try:
        return isinstance(json.loads(text), (dict, list))
    except (ValueError, RecursionError):
        return False


def redact_numeric_secret(text: str, secret: str) -> str:
    """Redact a `secret` of digits so that JSON stays valid, also in a JSON string or an event stream."""

    def redact_token(match: "re.Match[str]") -> str:
        token = match[0]
        if secret not in token:
            return token
        if token.startswith('"'):
            return json.dumps(redact_numeric_secret(json.loads(token), secret))
        return json.dumps(REPLACEMENT) if token.lstrip("-").partition(".")[0] == secret else token

    if secret not in text:
        return text
    if _is_json_container(text.removeprefix("data:")):
        return _JSON_STRING_OR_NUMBER.sub(redact_token, text)
    if "\n" in text:
        return "\n".join(redact_numeric_secret(line, secret) for line in text.split("\n"))
    return text.replace(secret, REPLACEMENT)


def _replace_all(text: str, secrets: list[tuple[str, str]]) -> str:
    for secret, literal_part in secrets:
        if secret.isdigit() and len(secret) >= 8:
            text = redact_numeric_secret(text, secret)
        elif literal_part in text:  # A substring search is much faster than the regular expression.
            text = _compile_pattern(secret).sub(REPLACEMENT, text)
    return text


class Redactor:
    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._environments = environments
        # Longest first, because one credential can contain another.
        secrets = sorted(set[str]().union(*map(find_credentials, environments)), key=len, reverse=True)
        self.max_length = max(map(len, secrets), default=0)
        self._error_secrets = [(secret, max(re.split("[^A-Za-z0-9]", secret), key=len)) for secret in secrets]
        distinctive_secrets = {
            secret
            for environment in environments
            for secret in find_credentials(environment, include_ordinary_text=False)
        }
        self._output_secrets = [
            (secret, literal_part) for secret, literal_part in self._error_secrets if secret in distinctive_secrets
        ]

    def extend(self, environments: Sequence[Mapping[str, str]]) -> "Redactor":
        return Redactor(*self._environments, *environments) if environments else self

    def has_secrets_of(self, environment: Mapping[str, str]) -> bool:
        """Return True if this redactor covers every credential in `environment`, or there is none."""
        return find_credentials(environment) <= dict(self._error_secrets).keys()

    def redact_error(self, text: str) -> str:
        """Redact every credential from an error or a log, and provider keys that code read from its own files."""
        return _KEY_IN_TEXT.sub(REPLACEMENT, _replace_all(text, self._error_secrets))

    def redact_output(self, text: str) -> str:
        """Redact text that is scored. Values such as "postgres" stay, since replacing a word would change scores."""
        return _replace_all(text, self._output_secrets)

    def redact_body(self, body: bytes) -> bytes:
        if not self._output_secrets:
            return body
        return self.redact_output(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")


_INITIAL_ENVIRONMENT = dict(os.environ)


@lru_cache(maxsize=1)
def _build_process_redactor(variables: tuple[tuple[str, str], ...]) -> Redactor:
    return Redactor(_INITIAL_ENVIRONMENT, dict(variables))


def get_process_redactor() -> Redactor:
    """Return a redactor for this process's variables, including those that users' code has set, as from `.env`."""
    return _build_process_redactor(tuple(os.environ.copy().items()))
