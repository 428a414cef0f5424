"""References to the credentials that a run uses. No secret value is stored in the log."""

from pydantic import Field

from rematch_contracts.base import Model
from rematch_contracts.models.endpoints import SecretReference


def format_secret_key(reference: SecretReference) -> str:
    return f"{reference.name} {reference.url}"


class SavedSecret(Model):
    version: str
    """The value to pass in a command's `secret_versions`."""


class RunCredentials(Model):
    secrets: dict[str, str] = Field(default_factory=dict)
    """The version of each secret, by `NAME ORIGIN`."""
    guide: str | None = None
    """The version of the guide's secret."""
    environment: str | None = None
    """The `credentials_digest` of the caller's variables."""

    def get_version(self, reference: SecretReference | None) -> str | None:
        return self.secrets.get(format_secret_key(reference)) if reference else None

    def get_identity(self, reference: SecretReference | None) -> str | None:
        """Return the credential identity of a call: the secret's version, else the environment digest."""
        return self.get_version(reference) if reference else self.environment
