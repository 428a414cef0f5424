"""Authenticated encryption under keys that are stored in neither PostgreSQL nor its backups."""

import base64
import fcntl
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

KEY_FILE_NAME = "secrets.key"
MIN_KEY_LENGTH = 32
_NONCE_BYTES = 12


class DecryptionError(ValueError):
    pass


@dataclass(frozen=True)
class _DerivedKey:
    id: str
    aead: AESGCM
    digest_key: bytes = field(repr=False)


@lru_cache(maxsize=256)
def _derive_key(key: str) -> _DerivedKey:
    material = HKDF(SHA256(), length=68, salt=None, info=b"rematch secrets").derive(key.encode())
    return _DerivedKey(material[64:].hex(), AESGCM(material[:32]), material[32:64])


def split_keys(text: str) -> list[str]:
    keys = text.replace(",", " ").split()
    if any(len(key) < MIN_KEY_LENGTH for key in keys):
        raise ValueError(f"each key needs at least {MIN_KEY_LENGTH} characters; `openssl rand -hex 32` generates one")
    return keys


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` with a file that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f"{path.name}.", delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialize changes to a key file, and sync its directory entry before any data depends on the key."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class SecretCipher:
    """Uses `configured_keys`, then the keys in `key_file`. The first key encrypts, and any key decrypts.

    The file is read on each use, so that a rotation needs no restart.
    """

    key_file: Path
    configured_keys: Sequence[str] = field(default=(), repr=False)

    def _read_key_file(self) -> list[str]:
        try:
            return split_keys(self.key_file.read_text("utf-8"))
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise ValueError(f"The key file {self.key_file} is invalid: {error}") from None

    def _load_keys(self) -> list[_DerivedKey]:
        return [_derive_key(key) for key in (*self.configured_keys, *self._read_key_file())]

    def _get_primary_key(self) -> _DerivedKey:
        if not (keys := self._load_keys()):
            raise ValueError(f"There is no encryption key: {self.key_file} is missing and REMATCH_SECRETS_KEY is unset")
        return keys[0]

    def has_key(self) -> bool:
        return bool(self._load_keys())

    def ensure_key(self) -> None:
        """Generate `key_file` if there is no key. Concurrent callers end up with the same key."""
        if not self.has_key():
            with _lock_directory(self.key_file.parent):
                if not self.has_key():
                    self._generate_primary_key()

    def add_key(self) -> None:
        """Generate a new first key in `key_file`. Earlier keys stay, because earlier backups need them."""
        with _lock_directory(self.key_file.parent):
            self._generate_primary_key()

    def _generate_primary_key(self) -> None:
        write_atomically(self.key_file, "\n".join([secrets.token_hex(32), *self._read_key_file(), ""]))

    def encrypt(self, plaintext: bytes, context: str) -> str:
        """Return `KEY_ID:BASE64`, which decrypts only with the same `context`."""
        key, nonce = self._get_primary_key(), os.urandom(_NONCE_BYTES)
        return f"{key.id}:{base64.b64encode(nonce + key.aead.encrypt(nonce, plaintext, context.encode())).decode()}"

    def decrypt(self, ciphertext: str, context: str) -> bytes:
        key_id, _, encoded = ciphertext.partition(":")
        for key in self._load_keys():
            if key.id == key_id:
                with suppress(InvalidTag, ValueError):
                    data = base64.b64decode(encoded)
                    return key.aead.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], context.encode())
                raise DecryptionError("its ciphertext is corrupt")
        raise DecryptionError(f"its encryption key is in neither REMATCH_SECRETS_KEY nor {self.key_file}")

    def compute_digest(self, data: bytes) -> str:
        """Return a keyed hash, from which `data` cannot be guessed without the key."""
        return hmac.digest(self._get_primary_key().digest_key, data, "sha256").hex()[:20]
