import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from rematch_runtime.secrets import environment_files
from rematch_runtime.secrets.cipher import DecryptionError, SecretCipher


@pytest.fixture
def cipher(tmp_path):
    cipher = SecretCipher(tmp_path / "secrets.key")
    cipher.ensure_key()
    return cipher


def test_concurrent_starts_generate_one_private_key(tmp_path):
    cipher = SecretCipher(tmp_path / "stack" / "secrets.key")

    def start_and_encrypt(_):
        cipher.ensure_key()
        return cipher.encrypt(b"value", "context")

    with ThreadPoolExecutor(5) as pool:
        ciphertexts = list(pool.map(start_and_encrypt, range(5)))

    assert [cipher.decrypt(ciphertext, "context") for ciphertext in ciphertexts] == [b"value"] * 5
    assert len(cipher.key_file.read_text().split()) == 1
    assert cipher.key_file.stat().st_mode & 0o777 == 0o600


def test_a_ciphertext_needs_its_key_and_its_context(cipher, tmp_path):
    ciphertext = cipher.encrypt(b"value", "context")

    with pytest.raises(DecryptionError, match="corrupt"):
        cipher.decrypt(ciphertext, "another context")
    with pytest.raises(DecryptionError, match="REMATCH_SECRETS_KEY"):
        SecretCipher(tmp_path / "missing", ["k" * 32]).decrypt(ciphertext, "context")


def test_a_configured_key_encrypts_and_the_key_file_still_decrypts(cipher, tmp_path):
    combined_cipher = SecretCipher(cipher.key_file, ["k" * 32])

    assert combined_cipher.decrypt(cipher.encrypt(b"old", ""), "") == b"old"
    assert SecretCipher(tmp_path / "missing", ["k" * 32]).decrypt(combined_cipher.encrypt(b"new", ""), "") == b"new"


def test_an_invalid_key_file_is_reported_and_not_replaced(tmp_path):
    (key_file := tmp_path / "secrets.key").write_text("short")

    with pytest.raises(ValueError, match="at least 32 characters"):
        SecretCipher(key_file).ensure_key()
    assert key_file.read_text() == "short"


def test_plaintext_environment_files_are_encrypted_in_place(tmp_path):
    (directory := tmp_path / "callers").mkdir()
    variables = {"API_KEY": "marker-0123"}
    for name in ("run.json", "interrupted.json.123"):
        (directory / name).write_text(json.dumps(variables))
    os.utime(directory / "run.json", (1000, 1000))

    environment_files.encrypt_plaintext_files(directory)

    [path] = directory.iterdir()
    assert "marker" not in path.read_text()
    assert environment_files.read_environment(path) == variables
    assert path.stat().st_mtime == 1000
