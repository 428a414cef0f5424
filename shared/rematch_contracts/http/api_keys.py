"""Workspace-scoped API keys."""

from datetime import datetime
from typing import Literal

from rematch_contracts.base import Model, Name
from rematch_contracts.http.views import View

AccessLevel = Literal["read", "write", "admin"]
"""Each level includes the permissions of those before it."""


class ApiKeyRequest(Model):
    name: Name
    """Identifies the key's holder or purpose."""
    level: AccessLevel


class ApiKey(View):
    id: str
    name: str
    level: AccessLevel
    created_at: datetime


class CreatedApiKey(ApiKey):
    key: str
    """The API key. It is returned only once, on creation."""
