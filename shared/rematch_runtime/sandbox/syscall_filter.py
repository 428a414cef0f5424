"""The seccomp filter that keeps sandboxed code from creating or joining namespaces.

bubblewrap's `--disable-userns` has the same purpose, but writes to /proc/sys, which containers mount read-only.
"""

import errno
import os
from functools import cache

_CLONE_NEWUSER = 0x10000000


@cache
def _compile_filter() -> bytes:
    import pyseccomp as seccomp  # It loads libseccomp, which only a server with a sandbox needs.

    rules = seccomp.SyscallFilter(seccomp.ALLOW)  # A system call of another architecture kills the caller.
    has_new_user_flag = seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER)
    rules.add_rule(seccomp.ERRNO(errno.EPERM), "unshare", has_new_user_flag)
    rules.add_rule(seccomp.ERRNO(errno.EPERM), "clone", has_new_user_flag)
    rules.add_rule(seccomp.ERRNO(errno.EPERM), "setns")
    # A filter cannot read clone3's flags. On ENOSYS, the C library uses clone.
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    with os.fdopen(os.memfd_create("seccomp"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def open_syscall_filter() -> int:
    """Return a new descriptor from which bubblewrap's `--seccomp` reads the filter. The caller closes it."""
    program = _compile_filter()
    read_fd, write_fd = os.pipe()
    with os.fdopen(write_fd, "wb") as pipe:
        pipe.write(program)
    return read_fd
