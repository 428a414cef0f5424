"""Commands on pipeline versions."""

from rematch_contracts.base import Description, Hash, Name, ProjectDirectory
from rematch_contracts.commands.base import ProjectCommand
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.snapshots import CodeSnapshot


class RegisterPipelineVersion(ProjectCommand, EndpointConfig):
    """Registers a pipeline version. Registering it again may change only its description and call settings."""

    pipeline: Name
    version: Name
    description: Description = ""
    default: bool = False
    """Makes it the pipeline's default version."""
    snapshot: CodeSnapshot | None = None
    """Set by the client for a Python function. If omitted, a registered snapshot is retained."""
    adopts: ProjectDirectory | None = None
    """The project whose Python version of this name it continues, reusing its conversations. Empty for the shared
    version."""
    replaces_manifest: Hash | None = None
    """The registered snapshot's `manifest`, if `snapshot` differs from it only in files that the version never read."""
