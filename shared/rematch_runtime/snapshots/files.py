"""Classifies project files, and identifies their content."""

import fnmatch
import hashlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

MAX_FILE_BYTES = 5 * 2**20
ABSENT = "absent"
SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/run", "/var/run", "/private/etc", "/private/var/run")

_CREDENTIAL_PATTERNS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "id_rsa*", "id_ecdsa*", "id_ed25519*"),
    *("credentials", "*credentials*.json", "client_secret*.json", "service?account*.json", "token.json"),
    *("*secrets.toml", "*secrets.json", "*secrets.yaml", "*secrets.yml", ".secrets", ".aws", ".ssh", ".gnupg"),
)
_VOLATILE_PATTERNS = ("*.log", "nohup.out", "*.ipynb", "*.swp", "*~", ".DS_Store", "*-wal", "*-shm", "*-journal")
_CREDENTIAL_NAME = re.compile("|".join(map(fnmatch.translate, _CREDENTIAL_PATTERNS)))
_VOLATILE_NAME = re.compile("|".join(map(fnmatch.translate, _VOLATILE_PATTERNS)))
_CONVERSATION_SUFFIXES = (
    *(".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", ".parquet", ".eval", ".gz", ".zip", ".part", ".html", ".xml"),
)
_CONVERSATION_MARKER = re.compile(
    rb'\A\x1f\x8b|\A\s*\[\s*\{|Rematch \xc2\xb7 Experiment|"(messages|conversations|resourceSpans|test_cases?)"\s*:'
)
_TOOL_DIRECTORY_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_SOURCE_SUFFIXES = (".py", ".sh", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".json")
_PATH_COMPONENT = re.compile(r"""(?<=["'/])[^"'/\n]+(?=["'/])|[\w-]+(?:\.\w+)+""")
_COMMENT_OR_KEY = re.compile(r"""(?<!\S)#.*|(?<=[\w)\]])(?:\[|\.get\()["']\w+["']|["']\w+["']:""")


def has_conversation_format(path: str, content: bytes) -> bool:
    """Return whether the file has the format of a Dataset, an export, a bundle or a report."""
    return not path.endswith(".py") and (
        path.lower().endswith(_CONVERSATION_SUFFIXES) or bool(_CONVERSATION_MARKER.search(content))
    )


def is_tool_directory(directory: Path) -> bool:
    """Return whether `directory` holds installed packages or a tool's cache."""
    return directory.name in ("node_modules", "__pycache__") or any(
        os.path.lexists(directory / marker) for marker in _TOOL_DIRECTORY_MARKERS
    )


def is_source(path: str) -> bool:
    return path.endswith(_SOURCE_SUFFIXES)


def find_mentioned_names(content: bytes) -> set[str]:
    """Return the words of a source or configuration file that could be path components."""
    text = _COMMENT_OR_KEY.sub(" ", content.decode("utf-8", "replace"))
    return set(_PATH_COMPONENT.findall(text)) - {".", ".."}


def is_credential(file_name: str) -> bool:
    return bool(_CREDENTIAL_NAME.match(file_name))


def is_unversioned(file_name: str) -> bool:
    """Return whether a file with this name is never part of a snapshot."""
    return is_credential(file_name) or bool(_VOLATILE_NAME.match(file_name))


def is_under(path: str, directories: Iterable[str]) -> bool:
    """Return whether the normalized absolute `path` is one of `directories` or inside one."""
    return any(f"{path}/".startswith(f"{directory.rstrip('/')}/") for directory in directories)


def hash_blob(content: bytes) -> str:
    """Return git's object id, so that a working tree can be compared with a commit without a checkout."""
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def get_stamp(path: str) -> str:
    """Return the size and modification time of `path`."""
    try:
        status = Path(path).stat()
    except OSError:
        return ABSENT
    return f"{status.st_size}@{status.st_mtime_ns}"


def identify_content(path: str) -> str:
    """Return a value that changes with the content of a file, or with the entry names of a directory."""
    try:
        status = Path(path).stat()
        if stat.S_ISDIR(status.st_mode):
            names = (entry.name for entry in Path(path).iterdir() if not is_unversioned(entry.name))
            return hash_blob(os.fsencode("/".join(sorted(names))))
        if not stat.S_ISREG(status.st_mode):
            return "special"
        return get_stamp(path) if status.st_size > MAX_FILE_BYTES else hash_blob(Path(path).read_bytes())
    except OSError:
        return ABSENT
