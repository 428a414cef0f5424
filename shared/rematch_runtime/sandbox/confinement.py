"""Decides whether users' code may run, and builds the bubblewrap command that confines it."""

import logging
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rematch_runtime.sandbox.address_policy import AddressPolicy, AddressRule
from rematch_runtime.sandbox.egress_proxy import build_proxied_command
from rematch_runtime.sandbox.syscall_filter import open_syscall_filter
from rematch_runtime.settings import UserCode

log = logging.getLogger(__name__)

USER_CODE_DENIED_MESSAGE = "this server runs no users' code (REMATCH_USER_CODE is refuse)"
LOCAL_RUN_DENIED_MESSAGE = "only the embedded stack runs code with the caller's interpreter and directory: omit `local`"

_TMP_BYTES = 256 * 2**20
# The entries of /etc that are needed to load libraries, resolve names and check certificates.
_READABLE_ETC_ENTRIES = (
    "alternatives",
    "ld.so.cache",
    "localtime",
    "hosts",
    "nsswitch.conf",
    "resolv.conf",
    "ssl/certs",
    "pki/ca-trust",
)
_READABLE_PATHS = (
    *("/usr", "/bin", "/lib", "/lib64"),
    *(f"/etc/{name}" for name in _READABLE_ETC_ENTRIES),
    *(sys.base_prefix, sys.prefix, str(Path(__file__).parent)),
)
_DENY_ALL = AddressPolicy(deny=[AddressRule.parse("*")])


class Sandbox:
    def __init__(self, mode: UserCode, policy: AddressPolicy = _DENY_ALL) -> None:
        """`policy` applies to the connections of confined code."""
        self.policy = policy
        self.is_confined = mode == "sandbox"
        self.allows_local = mode == "local"
        self.denial_reason = USER_CODE_DENIED_MESSAGE if mode == "refuse" else None
        """Why users' code is denied on this server. None if it may run."""
        if self.is_confined and (sandbox_error := _find_sandbox_error()):
            self.denial_reason = sandbox_error
            log.warning("Users' code will be denied: %s", sandbox_error)
        self.network_error = _find_network_error() if self.is_confined and not self.denial_reason else None
        """Why confined code has no network here."""
        if self.network_error:
            log.warning("%s", self.network_error)


@contextmanager
def open_confined_command(command: list[str], inherited_fds: list[int]) -> Iterator[tuple[list[str], list[int]]]:
    """Yield the bubblewrap command and its `pass_fds`, which are valid for one process.

    The command runs in an empty /tmp and a new network namespace. There is no /proc, which containers do not let a
    sandbox mount.
    """
    filter_fd = open_syscall_filter()
    confined_command = [
        shutil.which("bwrap") or "bwrap",
        *("--unshare-all", "--unshare-user", "--seccomp", str(filter_fd)),
        *("--uid", "65534", "--gid", "65534", "--cap-drop", "ALL", "--die-with-parent"),
        *("--dev", "/dev", "--size", str(_TMP_BYTES), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
        *("--size", str(_TMP_BYTES), "--tmpfs", "/tmp"),
        *(part for path in _READABLE_PATHS for part in ("--ro-bind-try", path, path)),
        *("--remount-ro", "/", "--chdir", "/tmp", "--setenv", "HOME", "/tmp", "--", *command),
    ]
    try:
        yield confined_command, [filter_fd, *inherited_fds]
    finally:
        os.close(filter_fd)


def _get_trial_error(command: list[str], inherited_fds: list[int]) -> str | None:
    """Run `command` confined, and return its error if it fails. Some kernels and most containers forbid namespaces."""
    try:
        with open_confined_command(command, inherited_fds) as (confined_command, pass_fds):
            result = subprocess.run(confined_command, env={}, pass_fds=pass_fds, capture_output=True, text=True)
    except (OSError, RuntimeError) as error:  # RuntimeError: libseccomp is missing.
        return str(error)
    if not result.returncode:
        return None
    return result.stderr.strip()[-300:] or f"exit status {result.returncode}"


def _find_sandbox_error() -> str | None:
    cause = "bubblewrap is not installed"
    if shutil.which("bwrap"):
        if not (error := _get_trial_error([sys.executable, "-c", ""], [])):
            return None
        cause = f"bubblewrap fails ({error})"
    return (
        f"users' code needs a sandbox on this server, and {cause}. Its operator can fix that, or set REMATCH_USER_CODE"
    )


def _find_network_error() -> str | None:
    cause = "proxychains4 is not installed"
    if shutil.which("proxychains4"):
        service_end, sandbox_end = socket.socketpair()
        with service_end, sandbox_end:
            command = build_proxied_command([sys.executable, "-c", ""], sandbox_end.fileno())
            if not (error := _get_trial_error(command, [sandbox_end.fileno()])):
                return None
        cause = f"proxychains4 fails ({error})"
    return f"users' code has no network on this server: the address policy needs a proxy, and {cause}"
