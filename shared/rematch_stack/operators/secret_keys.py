"""Rotates the key that encrypts secrets, and reports the secrets that the current keys cannot decrypt."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from rematch_contracts.errors import RematchError
from rematch_runtime.secrets import environment_files, maintenance
from rematch_runtime.settings import Settings
from rematch_stack.operators import servers


def _connect_to_store(settings: Settings) -> AbstractAsyncContextManager[Any]:
    return servers.connect_database(
        settings.model_copy(update={"database_url": settings.store_database_url or settings.database_url})
    )


async def describe_undecryptable_secrets(settings: Settings) -> str | None:
    cipher = maintenance.create_cipher(settings)
    async with _connect_to_store(settings) as db:
        secret_ids = await maintenance.find_undecryptable_secrets(db, cipher)
    return maintenance.format_undecryptable_secrets(secret_ids, cipher) if secret_ids else None


async def rotate_key(settings: Settings, environment_directory: Path | None) -> str:
    """Re-encrypt the stored secrets and the files in `environment_directory`, and return a summary."""
    cipher = maintenance.create_cipher(settings)
    if not cipher.has_key():
        raise RematchError(
            f"REMATCH_SECRETS_KEY is unset and {cipher.key_file} does not exist. Run this with the services' settings."
        )
    async with _connect_to_store(settings) as db:
        if not cipher.configured_keys:
            cipher.add_key()
        version_count = await maintenance.reencrypt_secrets(db, cipher)
    if environment_directory:
        environment_files.reencrypt_files(environment_directory)
    source = "REMATCH_SECRETS_KEY" if cipher.configured_keys else f"{cipher.key_file}, which is new"
    return (
        f"Secret values encrypted under the first key in {source}: {version_count:,}."
        " Only earlier backups need the other keys."
    )
