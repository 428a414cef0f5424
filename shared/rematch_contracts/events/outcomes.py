"""The outcomes of commands."""

from pydantic import Field

from rematch_contracts.base import Hash, Model
from rematch_contracts.events.base import Event
from rematch_contracts.models.endpoints import SecretReference
from rematch_contracts.models.experiments import Plan, Role
from rematch_contracts.models.snapshots import CodeSnapshot


class ClientRequirements(Model):
    """What the client must supply to run a command on an Experiment."""

    secrets: list[SecretReference]
    project: str | None = None
    file: str | None = None
    variables: bool = False
    snapshots: dict[Role, CodeSnapshot] = Field(default_factory=dict)
    """The code of the sides that it replays."""


class CommandResult(Model):
    """The result of an accepted command."""

    name: str | None = None
    version: str | None = None
    chunk: Hash | None = None
    experiment: str | None = None
    attached: bool | None = None
    """True if the Experiment was already running."""
    plan: Plan | None = None
    replays: int | None = None
    evaluations: int | None = None
    """With `replays`: the amount of work that the command runs, or in a preview would run."""
    counts: dict[str, int] | None = None
    """The number of test cases or conversations by outcome: `added`, `replaced`, `known`, `erased`."""
    needs: ClientRequirements | None = None
    evaluators: list[str] | None = None
    fixed_evaluators: list[str] | None = None
    """Evaluators that have failed evaluations and a newer version. They can be passed to `Rescore`."""


class CommandAccepted(Event):
    """The command with the id `command` was executed."""

    command: str
    result: CommandResult


class CommandRejected(Event):
    """The command with the id `command` was rejected, and changed nothing."""

    command: str
    code: str
    reason: str


CommandOutcome = CommandAccepted | CommandRejected
