"""Writes `docs/reference/` and the experiment file's schema."""

from pathlib import Path

from rematch.config import schema
from tools.reference import broker, command_line, experiment_file, http_api, settings

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
FILES = {
    "reference/broker.md": broker.render_page,
    "reference/command-line.md": command_line.render_page,
    "reference/experiment-file.md": experiment_file.render_page,
    "reference/http-api.md": http_api.render_page,
    "reference/settings.md": settings.render_page,
    "experiment.schema.json": schema.render_schema,
}

if __name__ == "__main__":
    for name, render_file in FILES.items():
        (DOCS_DIRECTORY / name).write_text(render_file(), encoding="utf-8")
