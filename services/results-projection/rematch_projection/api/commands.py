"""Routes that write. Each relays one command and responds once its outcome is projected."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import ValidationError, create_model

from rematch_contracts import commands
from rematch_contracts.base import Model, Slug, format_validation_errors
from rematch_contracts.envelope import Envelope
from rematch_contracts.events import CommandAccepted
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.http.routes import ROUTES
from rematch_projection.api.bodies import StrictRoute
from rematch_projection.api.context import Context, ContextDependency, WaitSeconds, Workspace
from rematch_projection.api.grants import OPERATOR, Grant, GrantDependency
from rematch_projection.api.relay import RelayDependency, wait_for_outcome
from rematch_projection.errors import ApiError

router = APIRouter(prefix="/workspaces/{workspace}", route_class=StrictRoute, tags=["commands"])


@router.get("/commands/{command}", response_model=Envelope)
async def get_outcome(workspace: Slug, command: Slug, context: ContextDependency, wait: WaitSeconds = 0) -> Response:
    """Returns the outcome event of a command, whether it was sent by HTTP or through the broker."""
    if outcome := await wait_for_outcome(context, workspace, command, wait):
        return Response(outcome, media_type="application/json")
    raise ApiError(404, "not_found", f"The command {command!r} has no outcome yet.")


@router.put("")
async def create_workspace(
    workspace: Slug, send: RelayDependency, command: commands.CreateWorkspace | None = None
) -> CommandAccepted:
    """Creates the workspace."""
    return await send(workspace, command or commands.CreateWorkspace())


async def _authorize_local_run(context: Context, grant: Grant, workspace: str, command: commands.Command) -> None:
    """Raise a 403 error if `command` starts or acts on a local run and `grant` is not the operator's.

    An action inherits its Experiment's `local`, and could supply other code to run there.
    """
    if grant is OPERATOR or not isinstance(command, commands.ExecutionCommand):
        return
    is_local = command.local is not None
    if isinstance(command, commands.ExperimentCommand):
        query = "select progress from experiments where id = $1 and workspace = $2"
        progress_json = await context.service.pool.fetchval(query, command.experiment, workspace)
        is_local |= bool(progress_json and ExperimentProgress.model_validate_json(progress_json).plan.local)
    if is_local:
        raise ApiError(403, "forbidden", "A local run uses the server's own files, so it needs the operator's key.")


def _add_command_route(method: str, path: str, command_type: type[commands.Command]) -> None:
    async def relay_command(
        workspace: Workspace,
        command: commands.Command,
        send: RelayDependency,
        grant: GrantDependency,
        context: ContextDependency,
        response: Response,
    ) -> CommandAccepted:
        await _authorize_local_run(context, grant, workspace, command)
        accepted = await send(workspace, command)
        if getattr(command, "preview", False) or accepted.result.attached:
            response.status_code = 200
        return accepted

    relay_command.__annotations__["command"] = command_type
    router.add_api_route(
        path,
        relay_command,
        methods=[method],
        status_code=201,
        name=command_type.__name__,
        description=command_type.__doc__,
    )


def _add_experiment_command_route(method: str, path: str, command_type: type[commands.ExperimentCommand]) -> None:
    """Add the route of an Experiment command. The path has the Experiment's id, and the body the other fields."""
    fields: dict[str, Any] = {name: (field.annotation, field) for name, field in command_type.model_fields.items()}
    del fields["experiment"]
    options_model = create_model(f"{command_type.__name__}Options", __base__=Model, **fields)

    async def relay_command(
        workspace: Workspace,
        experiment: Slug,
        send: RelayDependency,
        grant: GrantDependency,
        context: ContextDependency,
        options: Model | None = None,
    ) -> CommandAccepted:
        try:
            command = command_type(experiment=experiment, **dict(options or ()))
        except ValidationError as error:
            raise ApiError(422, "invalid", format_validation_errors(error.errors())) from None
        await _authorize_local_run(context, grant, workspace, command)
        return await send(workspace, command)

    relay_command.__annotations__["options"] = options_model | None
    router.add_api_route(
        path, relay_command, methods=[method], name=command_type.__name__, description=command_type.__doc__
    )


for _command_type, (_method, _path) in ROUTES.items():
    if issubclass(_command_type, commands.ExperimentCommand):
        _add_experiment_command_route(_method, f"/{_path}", _command_type)
    else:
        _add_command_route(_method, f"/{_path}", _command_type)
