"""`egress_launcher.py CHANNEL_FD COMMAND...`: the first program in a sandbox with network access.

It opens the egress proxy's listening socket in the sandbox's network namespace, sends that socket to the service,
and executes COMMAND. Standard library only.
"""

import os
import socket
import sys

_PROXY_HOST, _PROXY_PORT = "127.255.0.1", 3128  # As in proxychains.conf.


def main() -> None:
    channel_fd, *command = sys.argv[1:]
    with (
        socket.socket(fileno=int(channel_fd)) as channel,
        socket.create_server((_PROXY_HOST, _PROXY_PORT), backlog=1024) as listener,
    ):
        socket.send_fds(channel, [b"\0"], [listener.fileno()])
    os.environ["HTTPS_PROXY"] = f"http://{_PROXY_HOST}:{_PROXY_PORT}"  # For clients that bypass the C library.
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
