"""The Jinja environment and the functions that templates may call. All output is autoescaped."""

from functools import partial
from textwrap import dedent
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import HTMLResponse

from rematch_contracts.experiment_progress import CANCELLED
from rematch_contracts.models.conversations import ReplayMode, extract_text
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.experiments import ExperimentKind
from rematch_projection.web import charts, text, turns
from rematch_reporting import formatting, summaries

_SECTIONS: dict[ExperimentKind, str] = {
    "experiment": "experiments",
    "suite": "replays",
    "replay": "replays",
    "trial": "metrics",
    "run": "sessions",
}
"""The navigation section that lists each kind of run."""

_templates = Environment(
    loader=PackageLoader("rematch_projection.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"formatting": formatting, "summaries": summaries, "charts": charts, "text": text, "turns": turns}
_templates.globals |= {"BUILT_IN": BUILT_IN, "CANCELLED": CANCELLED, "MODES": list(ReplayMode), "SECTIONS": _SECTIONS}
_templates.filters |= {
    "segment": partial(quote, safe=""),
    "case_change": formatting.format_case_change,
    "dedent": dedent,
    "text_of": extract_text,
    "count": "{:,}".format,
    "json": lambda value, indent=None: to_json(value, indent=indent).decode(),
}


def is_page_request(request: Request) -> bool:
    return request.scope["path"] == "/" or str(request.scope["path"]).startswith("/w/")


def render_page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    workspace = request.path_params.get("workspace", "default")

    def build_query_string(**changes: Any) -> str:
        parameters = dict(request.query_params) | changes
        # An empty `project` selects the shared entries.
        return "?" + urlencode({name: value for name, value in parameters.items() if value or name == "project"})

    path_variables = {
        "workspace": workspace,
        "w": f"/w/{quote(workspace)}",
        "api": f"/api/v1/workspaces/{quote(workspace)}",
    }
    html = _templates.get_template(f"{template}.html").render(
        **path_variables, build_query_string=build_query_string, query=request.query_params, **values
    )
    return HTMLResponse(html, status, {"Cache-Control": "no-store"})


def render_sign_in_page(status: int, error_message: str) -> HTMLResponse:
    return HTMLResponse(
        _templates.get_template("sign_in.html").render(workspace=None, error_message=error_message), status
    )
