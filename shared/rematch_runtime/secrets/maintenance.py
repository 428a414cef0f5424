"""Operations on all stored secrets: the migration from plain text, key rotation, and the check for missing keys."""

import logging
from secrets import token_hex
from typing import Any

import asyncpg

from rematch_runtime.database.connections import Pool, open_transaction
from rematch_runtime.database.file_purge import purge_wal
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.secrets.cipher import SecretCipher, split_keys
from rematch_runtime.secrets.store import SecretId, SecretStore, insert_version
from rematch_runtime.service import Service
from rematch_runtime.settings import Settings

log = logging.getLogger(__name__)


def create_cipher(settings: Settings) -> SecretCipher:
    return SecretCipher(settings.secrets_key_file.expanduser(), split_keys(settings.secrets_key.get_secret_value()))


async def open_secret_store(service: Service) -> SecretStore:
    """Ensure that `service` has a key, encrypt any plain-text secrets, and log those that it cannot decrypt."""
    cipher = create_cipher(service.settings)
    try:
        if not cipher.has_key():
            cipher.ensure_key()
            log.warning(
                "Using a generated key for secrets. Back up %s, and share it with all services", cipher.key_file
            )
    except (OSError, ValueError) as error:
        raise SystemExit(
            f"{service.name} has no key to encrypt secrets with: {error}. Set REMATCH_SECRETS_KEY, on every service,"
            " to one value from `openssl rand -hex 32`."
        ) from None

    async def migrate_and_check() -> None:
        if await _encrypt_plaintext_secrets(service.store_pool, cipher) and service.settings.purge_wal:
            await purge_wal(service.store_pool)
        if undecryptable := await find_undecryptable_secrets(service.store_pool, cipher):
            log.warning("%s", format_undecryptable_secrets(undecryptable, cipher))

    await retry_on_outage("encrypt secrets", migrate_and_check)
    return SecretStore(cipher)


async def _encrypt_plaintext_secrets(pool: Pool, cipher: SecretCipher) -> int:
    """Return the number of secrets encrypted. Unlike an update, dropping the table removes dead rows from disk."""
    async with open_transaction(pool) as db:
        await db.execute("select pg_advisory_xact_lock(hashtext('rematch migrations'))")
        if not await db.fetchval(
            "select true from pg_tables where schemaname = 'store' and tablename = 'plaintext_secrets'"
        ):
            return 0
        rows = await db.fetch("select * from store.plaintext_secrets")
        for row in rows:
            secret_id = SecretId.from_row(row)
            await insert_version(db, secret_id, token_hex(8), secret_id.encrypt(cipher, row["value"]), for_run=False)
        await db.execute("drop table store.plaintext_secrets")
    return len(rows)


async def find_undecryptable_secrets(db: Any, cipher: SecretCipher) -> list[SecretId]:
    """Return the secrets whose current value `cipher` cannot decrypt. `db` is a pool or a connection."""
    try:
        rows = await db.fetch(
            "select distinct on (workspace, name, origin) workspace, name, origin, ciphertext from store.secrets"
            " order by workspace, name, origin, saved_at desc"
        )
    except (asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError):
        return []  # No service has migrated this database yet, so nothing in it is encrypted.
    ciphertexts = {SecretId.from_row(row): row["ciphertext"] for row in rows}
    return [secret_id for secret_id, text in ciphertexts.items() if secret_id.try_decrypt(cipher, text) is None]


def format_undecryptable_secrets(secret_ids: list[SecretId], cipher: SecretCipher) -> str:
    heading = (
        f"These secrets are encrypted under a key that is in neither REMATCH_SECRETS_KEY nor {cipher.key_file}."
        " Unless the services have that key, add it or save them again:"
    )
    lines = (f"  {name} for {origin}, in the workspace {workspace}" for workspace, name, origin in secret_ids)
    return "\n".join([heading, *lines])


async def reencrypt_secrets(db: Any, cipher: SecretCipher) -> int:
    """Encrypt every decryptable version under the first key of `cipher`, and return their count."""
    update = "update store.secrets set ciphertext = $5 where (workspace, name, origin, version) = ($1, $2, $3, $4)"
    updates = []
    for row in await db.fetch("select * from store.secrets"):
        secret_id = SecretId.from_row(row)
        if (value := secret_id.try_decrypt(cipher, row["ciphertext"])) is not None:
            updates.append((*secret_id, row["version"], secret_id.encrypt(cipher, value)))
    await db.executemany(update, updates)
    return len(updates)
