"""The address policy as a pure function: nothing here opens a socket."""

import pytest
from pydantic import ValidationError

from rematch_providers.settings import CallSettings


def build_policy(**settings):
    servers = {"database_url": "postgresql://u:p@db/x", "kafka_servers": "a:19092, [fd00::1]:29092,cloud:443"}
    return CallSettings(**servers, **settings).build_address_policy()


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "169.254.0.1",
        "fe80::1%eth0",
        "::ffff:169.254.169.254",
        "::ffff:a9fe:a9fe",
        "64:ff9b::a9fe:a9fe",
        "2002:a9fe:a9fe::",
        "fd00:ec2::254",
        "100.100.100.200",
    ],
)
def test_link_local_and_metadata_addresses_are_denied_in_every_notation(address):
    assert "link-local or metadata" in build_policy().get_denial_reason(address, 80)
    assert "link-local or metadata" in build_policy(allow_addresses="*, *:80, 0.0.0.0/0, ::/0").get_denial_reason(
        address, 80
    )


@pytest.mark.parametrize("port", [5432, 6432, 19092, 29092, 8400, 9001, 9002])
def test_stack_ports_are_denied_unless_a_rule_names_address_and_port(port):
    stack = {"store_database_url": "postgresql://store:6432/x", "probe_port": 9001, "stack_ports": "9002"}
    policy = build_policy(**stack, allow_addresses=f"10.0.0.0/8, 10.0.0.7:{port}")

    assert all("own ports" in policy.get_denial_reason(address, port) for address in ("127.0.0.1", "::1", "10.0.0.8"))
    assert policy.get_denial_reason("10.0.0.7", port) is None


@pytest.mark.parametrize(
    ("deny", "allow", "address", "port", "is_denied"),
    [
        ("", "", "127.0.0.1", 8000, False),
        ("", "", "192.0.2.1", 443, False),
        ("10.0.0.0/8", "", "10.1.2.3", 443, True),
        ("10.0.0.0/8", "", "::ffff:10.1.2.3", 443, True),
        ("10.0.0.0/8", "", "192.0.2.1", 443, False),
        ("127.0.0.0/8", "", "0.0.0.0", 8000, True),
        ("::1", "", "::", 8000, True),
        ("*:25", "", "192.0.2.1", 25, True),
        ("[fd00::/8]:8000", "", "fd00::5", 8000, True),
        ("[fd00::/8]:8000", "", "fd00::5", 8001, False),
        ("*", "192.0.2.0/24", "192.0.2.1", 443, False),
        ("*", "192.0.2.0/24", "2001:db8::1", 443, True),
    ],
)
def test_deny_rules_apply_unless_an_allow_rule_matches(deny, allow, address, port, is_denied):
    assert bool(build_policy(deny_addresses=deny, allow_addresses=allow).get_denial_reason(address, port)) == is_denied


@pytest.mark.parametrize("rule", ["models.example", "10.0.0.1/8", "10.0.0.1:http"])
def test_an_invalid_rule_fails_settings_validation(rule):
    with pytest.raises(ValidationError, match="deny_addresses"):
        build_policy(deny_addresses=rule)
