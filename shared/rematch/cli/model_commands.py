"""`guide install` and `summary`: the commands that register a model for Rematch itself to call."""

import re
import sys

from rematch import local_environment
from rematch.client import Client, build_experiment_path
from rematch.errors import ExitStatus
from rematch_contracts import commands
from rematch_contracts.base import compute_fingerprint
from rematch_contracts.http.views import SummaryView
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_reporting.escaping import escape_control_characters

_API_LINK = re.compile(r"\[((?:\\.|[^\\\]])+)\]\(/api/[^)]*\)")


def install_guide(*, base_url: str, model: str, api_key_env: str | None, workspace: str, pipeline: str) -> None:
    from rematch_stack.embedded import control
    from rematch_stack.embedded.stack_directory import StackDirectory

    client = Client.connect(workspace)
    client.create_workspace()
    _register_model(client, pipeline, base_url, model, api_key_env)
    settings = {"SESSION_REPLAY_GUIDE_WORKSPACE_ID": client.workspace, "SESSION_REPLAY_GUIDE_PIPELINE_NAME": pipeline}
    if client.local:
        control.configure_service(StackDirectory.from_environment(), "experiment-coordinator", settings)
        print(f"The guide is ready, in the workspace {client.workspace}.")
    else:
        print("The guide is registered. Start the experiment-coordinator with:")
        print("\n".join(f"  {name}={value}" for name, value in settings.items()))


def summarize_results(
    *,
    experiment_id: str,
    base_url: str | None,
    model: str | None,
    api_key_env: str | None,
    is_show_only: bool,
    as_json: bool,
    workspace: str | None,
) -> ExitStatus:
    client = Client.connect(workspace)
    if base_url or model:
        _register_model(client, commands.SUMMARY_PIPELINE, base_url, model, api_key_env)
    if not is_show_only:
        client.send(commands.RequestSummary(experiment=experiment_id))
    path = build_experiment_path(experiment_id, "summary")
    while (summary := client.get(SummaryView, path, wait=1)).state == "writing":
        pass
    if as_json:
        print(summary.model_dump_json(indent=2))
    elif summary.state == "failed":
        print(escape_control_characters(f"The summary failed: {summary.text}"), file=sys.stderr)
    else:
        print(escape_control_characters(_format_summary(summary, experiment_id)))
    return ExitStatus.FAILED if summary.state == "failed" else ExitStatus.FINISHED


def _register_model(
    client: Client, pipeline: str, base_url: str | None, model: str | None, api_key_env: str | None
) -> None:
    """Register an OpenAI-compatible model as the default version of `pipeline`."""
    settings = {"base_url": base_url, "model": model, "api_key_env": api_key_env}
    endpoint_config = EndpointConfig.model_validate(
        {"openai": {name: value for name, value in settings.items() if value}}
    )
    local_environment.save_workspace_secrets(client, [endpoint_config.get_secret_reference()])
    config_hash = compute_fingerprint(endpoint_config.get_answer_settings())
    version = f"{model:.150}-{config_hash[:6]}"
    client.send(
        commands.RegisterPipelineVersion(
            pipeline=pipeline, version=version, default=True, openai=endpoint_config.openai
        )
    )


def _format_summary(summary: SummaryView, experiment_id: str) -> str:
    """Replace each Markdown link with its label, since a terminal cannot open an API path."""
    text, link_count = _API_LINK.subn(lambda link: re.sub(r"\\(.)", r"\1", link[1]), summary.text or "")
    if link_count:
        text += f"\n\nTo open a test case, add its id to: rematch cases {experiment_id}"
    if summary.stale:
        text += "\n\nThe results have changed since this was written."
    return text
