"""The parameter types, and the arguments and options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

ROLE = click.Choice(("candidate", "baseline"))
PATH = click.Path(path_type=Path, readable=False)
REPORT_FILE_HELP = "a report to write: .md, .xml (JUnit) or .html; may be repeated"


def make_argument(name: str, metavar: str | None, description: str, **settings: Any) -> click.Argument:
    return click.Argument([name], metavar=metavar, help=description, **settings)


def make_option(declarations: str, metavar: str | None, description: str, **settings: Any) -> click.Option:
    """`declarations` is the option, optionally followed by the handler's name for it: `--tag tags`."""
    return click.Option(declarations.split(), metavar=metavar, help=description, show_default=True, **settings)


def make_flag(declarations: str, description: str) -> click.Option:
    return click.Option(declarations.split(), is_flag=True, help=description)


def make_file_option(subject: str) -> click.Option:
    description = f"take the {subject} from this experiment file"
    return make_option("--file", "FILE", description, type=PATH, callback=_resolve_experiment_file)


def make_version_options(pipeline_help: str, version_help: str) -> list[click.Option]:
    return [make_option("--pipeline", "NAME", pipeline_help), make_option("--version", "NAME", version_help)]


def make_model_options(*, is_required: bool) -> list[click.Option]:
    return [
        make_option("--base-url", "URL", "an OpenAI-compatible endpoint", required=is_required),
        make_option("--model", "NAME", "the model to call there", required=is_required),
        make_option("--api-key-env", "VARIABLE", "the environment variable that contains its API key"),
    ]


def unwrap_optional_value(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Callback for an optional argument before a required one, which Click can parse only with `nargs=-1`."""
    if len(values) > 1:
        raise click.BadParameter(f"expected at most one value, got {len(values)}.")
    return values[0] if values else None


def _resolve_experiment_file(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    return path / "experiment.yaml" if path and path.is_dir() else path


def _parse_time(text: str) -> datetime:
    """Parse ISO 8601. A time without an offset is local."""
    return datetime.fromisoformat(text).astimezone()


EXPERIMENT_ID = make_argument("experiment_id", "ID", "an Experiment's id")
DATASET = make_argument("dataset", "DATASET", "a Dataset's name")
EXPERIMENT_FILE = make_argument(
    "file",
    "FILE",
    "an experiment file, or a directory with experiment.yaml",
    type=PATH,
    callback=_resolve_experiment_file,
)

JSON = make_flag("--json as_json", "print only JSON")
WORKSPACE = make_option("--workspace", "WORKSPACE", "the workspace (default: REMATCH_WORKSPACE, or 'default')")
CLIENT_OPTIONS = [JSON, WORKSPACE]
YES = make_flag("--yes is_confirmed", "do not ask for confirmation")
REPLACE = make_flag("--replace should_replace", "replace test cases that have the same ids")
MAX_COST = make_option("--max-cost", "USD", "make no new call beyond this spend", type=float)
PLAN_OPTIONS = [
    make_flag("--preview is_preview", "only print what would be reused and run"),
    make_flag("--fresh is_fresh", "reuse nothing"),
    MAX_COST,
]
PAGE_OPTIONS = [
    make_option("--limit", "N", "rows on a page", type=int, default=20),
    make_option("--cursor", "N", "the cursor that the previous page printed", type=int),
]
TAG_FILTER = make_option("--tag", "TAG", "only those with this tag")
VERSION_FILTERS = make_version_options("only from this pipeline", "only from this version")
SESSION_FILTERS = [
    *VERSION_FILTERS,
    make_option("--origin", "ORIGIN", "the file that they came from, or otlp"),
    TAG_FILTER,
    make_option("--since", "TIME", "from this time on, as 2027-01-02 or 2027-01-02T09:00", type=_parse_time),
    make_option("--until", "TIME", "before this time", type=_parse_time),
    make_option("--id ids", "ID", "a session's id or key; may be repeated", multiple=True),
]
SAMPLE_OPTIONS = [
    make_option("--sample", "N", "only this many, drawn at random", type=int),
    make_option("--seed", "N", "the random seed of --sample (default: 0)", type=int),
]


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without those that the command line omitted, so that a model's defaults apply."""
    return {name: value for name, value in options.items() if value is not None and value != ()}
