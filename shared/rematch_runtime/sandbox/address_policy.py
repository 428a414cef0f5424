"""The operator's policy on which addresses pipelines may connect to. No I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self

IpAddress = IPv4Address | IPv6Address

_RULE_PATTERN = re.compile(r"\[(?P<v6>.+)\]:(?P<v6_port>\d+)|(?P<range>[^:]+):(?P<port>\d+)|(?P<bare>.+)")
_LINK_LOCAL = ("169.254.0.0/16", "fe80::/10")
_METADATA = ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")
"""The clouds' metadata servers that are not link-local."""
_ALWAYS_DENIED_NETWORKS = [ip_network(network) for network in (*_LINK_LOCAL, *_METADATA)]
_NAT64 = IPv6Network("64:ff9b::/96")


@dataclass(frozen=True)
class AddressRule:
    network: IPv4Network | IPv6Network | None
    """None for any address."""
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a rule such as `10.0.0.0/8`, `10.1.2.3:8080`, `[fd00::/8]:443`, `*:25` or `*`."""
        match = _RULE_PATTERN.fullmatch(text)
        if not match:
            raise ValueError("an address rule cannot be empty")
        network, port = match["v6"] or match["range"] or match["bare"], match["v6_port"] or match["port"]
        return cls(None if network == "*" else ip_network(network), int(port) if port else None)

    def matches_address(self, ip: IpAddress, port: int) -> bool:
        return self.port in (None, port) and (self.network is None or ip in self.network)


def _normalize_address(address: str) -> IpAddress:
    """Return the address that a connection reaches, resolving embedded IPv4 and unspecified addresses."""
    ip = ip_address(address.partition("%")[0])
    if isinstance(ip, IPv6Address):
        embedded_ipv4 = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else (ip.ipv4_mapped or ip.sixtofour)
        if embedded_ipv4:
            ip = embedded_ipv4
    if ip.is_unspecified:
        return ip_address("127.0.0.1" if ip.version == 4 else "::1")
    return ip


class AddressPolicy:
    def __init__(
        self, stack_ports: Iterable[int] = (), deny: Iterable[AddressRule] = (), allow: Iterable[AddressRule] = ()
    ) -> None:
        # Denied on every address, since a stack's hosts change and have many names. Public APIs need 80 and 443.
        self._stack_ports = set(stack_ports) - {80, 443}
        self._deny, self._allow = list(deny), list(allow)

    def get_denial_reason(self, address: str, port: int) -> str | None:
        """Return why a connection to the IP `address` and `port` is denied, or None if it is allowed."""
        ip = _normalize_address(address)
        allow_rules = [rule for rule in self._allow if rule.matches_address(ip, port)]
        if any(rule.port and rule.network for rule in allow_rules):  # A broader rule does not override the defaults.
            return None
        if any(ip in network for network in _ALWAYS_DENIED_NETWORKS):
            return f"{ip} is a link-local or metadata address"
        if port in self._stack_ports:
            return f"{port} is one of Rematch's own ports"
        if not allow_rules and any(rule.matches_address(ip, port) for rule in self._deny):
            return f"port {port} of {ip} is in REMATCH_DENY_ADDRESSES"
        return None
