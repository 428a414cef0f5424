"""The files in the embedded stack's `callers` directory, each holding one caller's environment variables.

A file that Rematch writes is a JSON string: the variables, encrypted under the stack's key. An operator may also name
a plain JSON object as `local.environment`.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rematch_runtime.sandbox.rematch_redaction import Redactor, find_credentials
from rematch_runtime.secrets.cipher import KEY_FILE_NAME, DecryptionError, SecretCipher, write_atomically

_CONTEXT = "environment"
_EMPTY_REDACTOR = Redactor()


def get_cipher(directory: Path) -> SecretCipher:
    return SecretCipher(directory.parent / KEY_FILE_NAME)


def write_environment(path: Path, variables: Mapping[str, str]) -> None:
    write_atomically(path, json.dumps(get_cipher(path.parent).encrypt(json.dumps(variables).encode(), _CONTEXT)))


def read_environment(path: Path) -> dict[str, str]:
    file_content = json.loads(path.read_bytes())
    try:
        return dict(
            json.loads(get_cipher(path.parent).decrypt(file_content, _CONTEXT))
            if isinstance(file_content, str)
            else file_content
        )
    except DecryptionError as error:
        raise DecryptionError(f"{path} cannot be decrypted, because {error}") from None


def compute_credentials_digest(directory: Path, variables: Mapping[str, str]) -> str | None:
    credentials = sorted(find_credentials(variables))
    return get_cipher(directory).compute_digest(json.dumps(credentials).encode()) if credentials else None


@lru_cache(maxsize=64)
def _load_redactor(path: str) -> Redactor:
    return Redactor(read_environment(Path(path)))


def load_redactor(path: str | None) -> Redactor:
    """Return a redactor for the environment file at `path`. If the file is unreadable, no code gets its values."""
    with suppress(OSError, ValueError):
        if path:
            return _load_redactor(path)
    return _EMPTY_REDACTOR


def _rewrite_file(path: Path) -> None:
    status = path.stat()
    write_environment(path, read_environment(path))
    os.utime(path, (status.st_atime, status.st_mtime))  # The supervisor deletes files by age.


def encrypt_plaintext_files(directory: Path) -> None:
    """Encrypt in place the files that Rematch 0.1 left in `directory`, since unfinished runs refer to their paths."""
    for path in list(directory.glob("*.json*")):
        with suppress(FileNotFoundError):
            if not path.read_bytes().startswith(b"{"):
                continue
            if path.suffix == ".json":
                get_cipher(directory).ensure_key()
                _rewrite_file(path)
            else:  # Its writer was killed before the rename.
                path.unlink()


def reencrypt_files(directory: Path) -> None:
    for path in list(directory.glob("*.json")):
        with suppress(FileNotFoundError, DecryptionError):
            _rewrite_file(path)
