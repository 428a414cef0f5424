"""Commands on workspaces."""

from rematch_contracts.base import Description
from rematch_contracts.commands.base import Command


class CreateWorkspace(Command):
    """Creates the workspace named in the envelope."""

    description: Description = ""
