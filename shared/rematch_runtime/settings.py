"""Settings that all services share, read from `REMATCH_*` environment variables."""

import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field, FilePath, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from rematch_contracts.base import format_validation_errors
from rematch_runtime.secrets.cipher import KEY_FILE_NAME, split_keys

UserCode = Literal["sandbox", "refuse", "trust", "local"]
"""`trust` runs users' code unconfined. `local` does too, and lets a command choose its interpreter and directory."""


def _validate_keys(keys: SecretStr) -> SecretStr:
    split_keys(keys.get_secret_value())
    return keys


def _get_default_key_file() -> Path:
    return Path(os.environ.get("REMATCH_HOME") or "~/.rematch", "stack", KEY_FILE_NAME)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REMATCH_", env_ignore_empty=True)

    database_url: SecretStr
    """PostgreSQL. For TLS, add `?sslmode=verify-full&sslrootcert=FILE`."""
    store_database_url: SecretStr | None = None
    """The database of the content store, if each service has a separate database."""
    secrets_key: Annotated[SecretStr, AfterValidator(_validate_keys)] = SecretStr("")
    """Keys that encrypt secrets, separated by commas, each of 32 characters or more. The first encrypts, and any
    decrypts. Give every service the same value."""
    secrets_key_file: Path = Field(default_factory=_get_default_key_file)
    """A file of additional encryption keys, one on each line. It is generated if there is no key at all.
    By default, `$REMATCH_HOME/stack/secrets.key`."""
    purge_wal: bool = False
    """After encrypting plain-text secrets from Rematch 0.1, remove them from PostgreSQL's write-ahead log too.
    It needs a superuser."""
    kafka_servers: str
    """`host:port`, separated by commas."""
    kafka_username: str | None = None
    """The SASL user name. Without it, SASL is disabled."""
    kafka_password: SecretStr = SecretStr("")
    """The SASL password."""
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """The SASL mechanism."""
    kafka_tls: bool = False
    """Use TLS. A CA file or a client certificate turns it on too."""
    kafka_ca_file: FilePath | None = None
    """The CA certificates to trust, instead of the system's."""
    kafka_client_cert_file: FilePath | None = None
    """A client certificate."""
    kafka_client_key_file: FilePath | None = None
    """The client certificate's private key."""
    topic_prefix: str = "rematch."
    """The prefix of topic and consumer group names."""
    topic_partitions: int = Field(default=1, ge=1)
    """For new topics. Each workspace uses one partition, so more partitions distribute workspaces across replicas."""
    topic_replicas: int | None = Field(default=None, ge=1)
    """For new topics; all but one must acknowledge a message. By default, one for each broker, up to three."""
    overdue_seconds: float = Field(default=30, gt=0)
    """The timeout after which an unanswered request is resent, since Kafka may have lost it."""
    drain_seconds: float = Field(default=25, ge=0)
    """How long SIGTERM waits for calls in flight."""
    user_code: UserCode = "sandbox"
    """How users' code runs. Give every service the same value."""
    http_port: int = 8400
    """The API's port. The other services deny pipeline calls to it."""
    probe_host: str = "127.0.0.1"
    """The address on which probes and metrics listen."""
    probe_port: int | None = Field(default=None, ge=1, le=65535)
    """The port of probes and metrics. Without it, they are disabled."""
    log_level: str = "INFO"
    """The lowest level that is logged, as `DEBUG` or `WARNING`."""
    log_format: Literal["json", "text"] = "json"
    """The format of log lines."""


S = TypeVar("S", bound=Settings)


def read_settings(settings_type: type[S]) -> S:
    """Raises `ValueError`, with a message that names the invalid environment variables."""
    try:
        return settings_type()  # type: ignore[call-arg]  # The values come from the environment.
    except ValidationError as error:
        errors = ({**details, "loc": [_get_variable_name(str(details["loc"][0]))]} for details in error.errors())
        raise ValueError(format_validation_errors(errors)) from None


def _get_variable_name(field_name: str) -> str:
    return field_name if field_name.isupper() else f"REMATCH_{field_name}".upper()
