"""The error by which a rule or a handler rejects a command."""


class CommandRejectedError(Exception):
    """Becomes a `CommandRejected` event. `code` is for programs and `reason` is for users."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
