"""Routes for a workspace's API keys and secrets. They are not commands, so that no value crosses the broker."""

from secrets import token_hex

from fastapi import APIRouter, Depends
from pydantic import Field

from rematch_contracts.base import Model, Slug
from rematch_contracts.http.api_keys import ApiKey, ApiKeyRequest, CreatedApiKey
from rematch_contracts.http.views import Page
from rematch_contracts.models.credentials import SavedSecret
from rematch_contracts.models.endpoints import HttpUrl, SecretName
from rematch_projection.api.bodies import StrictRoute
from rematch_projection.api.context import ContextDependency, Workspace
from rematch_projection.api.grants import KEY_PREFIX, GrantDependency
from rematch_projection.errors import build_not_found_error
from rematch_runtime.database.connections import open_transaction
from rematch_runtime.store import api_keys


async def _require_admin(workspace: Workspace, grant: GrantDependency) -> None:
    grant.require_access("admin", workspace)


router = APIRouter(
    prefix="/workspaces/{workspace}", route_class=StrictRoute, tags=["admin"], dependencies=[Depends(_require_admin)]
)


@router.post("/keys", status_code=201)
async def create_key(workspace: Workspace, body: ApiKeyRequest, context: ContextDependency) -> CreatedApiKey:
    """Creates an API key. Only this response contains it: the server stores only its hash."""
    api_key = KEY_PREFIX + token_hex(24)
    async with context.service.pool.acquire() as db:
        stored_key = await api_keys.add_api_key(db, workspace, api_key, name=body.name, level=body.level)
    return CreatedApiKey(**dict(stored_key), key=api_key)


@router.get("/keys")
async def list_keys(workspace: Workspace, context: ContextDependency) -> Page[ApiKey]:
    """Lists the workspace's API keys, oldest first."""
    async with context.service.pool.acquire() as db:
        return Page(items=await api_keys.list_api_keys(db, workspace))


@router.delete("/keys/{key}", status_code=204)
async def revoke_key(workspace: Workspace, key: Slug, context: ContextDependency) -> None:
    """Revokes an API key by its id, which also invalidates its sign-in links and cookies."""
    async with context.service.pool.acquire() as db:
        if not await api_keys.revoke_api_key(db, workspace, key):
            raise build_not_found_error("key with the id", key)


class Secret(Model):
    url: HttpUrl
    """The secret is sent only to this address's scheme, host and port."""
    value: str = Field(pattern=r"^[ -~]{1,8192}$")


@router.put("/secrets/{name}", status_code=204)
async def save_secret(workspace: Workspace, name: SecretName, secret: Secret, context: ContextDependency) -> None:
    """Saves a secret for one address. Its value cannot be read back."""
    async with open_transaction(context.service.pool) as db:
        await context.secrets.save(db, workspace, name, secret.url, secret.value, for_run=False)


@router.post("/secrets/{name}/versions", status_code=201)
async def save_secret_version(
    workspace: Workspace, name: SecretName, secret: Secret, context: ContextDependency
) -> SavedSecret:
    """Saves a secret for a run, whose command then names the version. No other existing run takes this value."""
    async with open_transaction(context.service.pool) as db:
        version = await context.secrets.save(db, workspace, name, secret.url, secret.value, for_run=True)
    return SavedSecret(version=version)
