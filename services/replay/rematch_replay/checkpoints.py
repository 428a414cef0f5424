"""Serializes a replay's state. A setup script can put a credential there, which later steps need unredacted."""

from rematch_replay.state_machine import ReplayState
from rematch_runtime.sandbox.rematch_redaction import Redactor
from rematch_runtime.secrets.cipher import SecretCipher

_CIPHER_CONTEXT = "checkpoint"


def encode_checkpoint(state: ReplayState, redactor: Redactor, cipher: SecretCipher) -> bytes:
    """Encrypt only a state that contains a credential, so that any other resumes without the encryption key."""
    plaintext = state.to_canonical_json()
    if state.credentials or (redactor.max_length and redactor.redact_error(text := plaintext.decode()) != text):
        return cipher.encrypt(plaintext, _CIPHER_CONTEXT).encode()
    return plaintext


def decode_checkpoint(checkpoint: bytes, cipher: SecretCipher) -> ReplayState:
    return ReplayState.model_validate_json(
        checkpoint if checkpoint.startswith(b"{") else cipher.decrypt(checkpoint.decode(), _CIPHER_CONTEXT)
    )
