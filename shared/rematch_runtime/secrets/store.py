"""A workspace's secrets. They are never sent through Kafka, and each is sent only to the origin it was saved for.

Each distinct value of a secret is an immutable version, so that a run can keep its value while another is saved.
"""

import json
from dataclasses import dataclass, field
from datetime import datetime
from secrets import token_hex
from typing import Any, NamedTuple

from rematch_contracts.models.endpoints import Endpoint, get_url_origin
from rematch_runtime.database.connections import Connection, get_store_connection
from rematch_runtime.secrets.cipher import DecryptionError, SecretCipher

_FROM_SECRET = "from store.secrets where workspace = $1 and name = $2 and origin = $3"
_UPSERT_VERSION = """
insert into store.secrets (workspace, name, origin, version, ciphertext, assigned_at)
values ($1, $2, $3, $4, $5, case when not $6 then clock_timestamp() end)
on conflict (workspace, name, origin, version) do update
set saved_at = excluded.saved_at, assigned_at = coalesce(excluded.assigned_at, secrets.assigned_at)
"""


class SecretId(NamedTuple):
    workspace: str
    name: str
    origin: str

    @classmethod
    def from_row(cls, row: Any) -> "SecretId":
        return cls(row["workspace"], row["name"], row["origin"])

    def encrypt(self, cipher: SecretCipher, value: str) -> str:
        return cipher.encrypt(value.encode(), json.dumps(self))

    def decrypt(self, cipher: SecretCipher, ciphertext: str) -> str:
        return cipher.decrypt(ciphertext, json.dumps(self)).decode()

    def try_decrypt(self, cipher: SecretCipher, ciphertext: str) -> str | None:
        try:
            return self.decrypt(cipher, ciphertext)
        except DecryptionError:
            return None


class SecretVersion(NamedTuple):
    name: str
    origin: str
    version: str
    saved_at: datetime
    assigned_at: datetime | None
    """When it was last saved for the whole workspace, and not as the key of one run."""


@dataclass(frozen=True, slots=True)
class ResolvedSecret:
    value: str | None = field(default=None, repr=False)
    error: str | None = None
    """Why the endpoint's secret is unavailable."""


NO_SECRET = ResolvedSecret()


async def list_versions(db: Connection, workspace: str, names: list[str], versions: list[str]) -> list[SecretVersion]:
    """Return the versions that have one of `names` or are in `versions`. This needs no encryption key."""
    query = (
        "select name, origin, version, saved_at, assigned_at from store.secrets"
        " where workspace = $1 and (name = any($2) or version = any($3))"
    )
    return [SecretVersion(*row) for row in await get_store_connection(db).fetch(query, workspace, names, versions)]


async def insert_version(db: Connection, secret_id: SecretId, version: str, ciphertext: str, *, for_run: bool) -> None:
    await get_store_connection(db).execute(_UPSERT_VERSION, *secret_id, version, ciphertext, for_run)


class SecretStore:
    def __init__(self, cipher: SecretCipher) -> None:
        self.cipher = cipher

    async def save(self, db: Connection, workspace: str, name: str, url: str, value: str, *, for_run: bool) -> str:
        """Make `value` the current value and return its version. `db` must be in a transaction."""
        secret_id = SecretId(workspace, name, get_url_origin(url))
        # Equal values must get one version, because runs share calls in flight only if their versions are equal.
        await get_store_connection(db).execute("select pg_advisory_xact_lock(hashtext($1))", json.dumps(secret_id))
        rows = await get_store_connection(db).fetch(
            f"select version, ciphertext {_FROM_SECRET} order by saved_at desc limit 100", *secret_id
        )
        matches = (row["version"] for row in rows if secret_id.try_decrypt(self.cipher, row["ciphertext"]) == value)
        version: str = next(matches, None) or token_hex(8)
        await insert_version(db, secret_id, version, secret_id.encrypt(self.cipher, value), for_run=for_run)
        return version

    async def load_current(self, db: Connection, workspace: str, endpoint: Endpoint) -> ResolvedSecret:
        return await self._load_secret(db, workspace, endpoint, "order by saved_at desc")

    async def load_pinned(
        self, db: Connection, workspace: str, endpoint: Endpoint, version: str | None
    ) -> ResolvedSecret:
        """Load `version`. If it is None, the run started before the secret had a version, so load the first."""
        if version is None:
            return await self._load_secret(db, workspace, endpoint, "order by created_at")
        return await self._load_secret(db, workspace, endpoint, "and version = $4", version)

    async def _load_secret(
        self, db: Connection, workspace: str, endpoint: Endpoint, clause: str, *arguments: str
    ) -> ResolvedSecret:
        if (name := endpoint.api_key_env) is None:
            return NO_SECRET
        secret_id = SecretId(workspace, name, get_url_origin(endpoint.get_url()))
        query = f"select ciphertext {_FROM_SECRET} {clause} limit 1"
        hint = "set that variable where you run rematch, or save the secret through the API"
        if (ciphertext := await get_store_connection(db).fetchval(query, *secret_id, *arguments)) is None:
            return ResolvedSecret(error=f"no secret {name} is saved for this endpoint: {hint}")
        try:
            return ResolvedSecret(secret_id.decrypt(self.cipher, ciphertext))
        except (OSError, ValueError) as error:
            return ResolvedSecret(
                error=f"the secret {name} cannot be decrypted, because {error}."
                f" Give every service that key, or save the secret again: {hint}"
            )
