"""Settings of the services that call pipelines."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field
from pydantic_settings import NoDecode

from rematch_runtime.sandbox.address_policy import AddressPolicy, AddressRule
from rematch_runtime.settings import Settings


def _split_list(text: Any) -> Any:
    return text.replace(",", " ").split() if isinstance(text, str) else text


AddressRules = Annotated[
    list[Annotated[AddressRule, BeforeValidator(AddressRule.parse)]], NoDecode, BeforeValidator(_split_list)
]


class CallSettings(Settings):
    deny_addresses: AddressRules = Field(default_factory=list)
    """Addresses that pipeline calls are denied, as `10.0.0.0/8, *:25`."""
    allow_addresses: AddressRules = Field(default_factory=list)
    """Exceptions to the denied addresses, in the same format."""
    stack_ports: Annotated[list[int], NoDecode, BeforeValidator(_split_list)] = Field(default_factory=list)
    """Additional ports of the stack, such as the probe ports of the other services."""
    share_endpoints: bool = False
    """Every replica calls every endpoint, so a concurrency limit applies per replica and not in total."""

    def build_address_policy(self) -> AddressPolicy:
        database_urls = [url.get_secret_value() for url in (self.database_url, self.store_database_url) if url]
        database_hosts = [host for url in database_urls for host in urlsplit(url).netloc.rpartition("@")[2].split(",")]
        ports = [
            *self.stack_ports,
            self.http_port,
            self.probe_port,
            *(_parse_port(host) or 5432 for host in database_hosts),
        ]
        ports += (_parse_port(server) or 9092 for server in self.kafka_servers.split(","))
        return AddressPolicy(filter(None, ports), self.deny_addresses, self.allow_addresses)


def _parse_port(host: str) -> int | None:
    return urlsplit(f"//{host.strip()}").port
