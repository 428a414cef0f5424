"""Writes reports on an Experiment. Each format is a module of this package with `render_report(report)`."""

import importlib
import os
from pathlib import Path

from rematch_importers.errors import InvalidFileError
from rematch_reporting.reports.content import Report

_MODULES_BY_SUFFIX = {".md": "markdown", ".xml": "junit", ".html": "html"}


def check_report_path(path: Path) -> None:
    """Raise InvalidFileError if `write_report` cannot write to `path`. Call it before an Experiment incurs cost."""
    if path.suffix.lower() not in _MODULES_BY_SUFFIX:
        raise InvalidFileError(path, "a report's name should end in .md (Markdown), .xml (JUnit) or .html")
    ancestors = path, *path.absolute().parents
    existing_path = next(ancestor for ancestor in ancestors if os.path.exists(ancestor))  # noqa: PTH110
    if existing_path == path and path.is_dir():
        raise InvalidFileError(path, "is a directory")
    if existing_path != path and not existing_path.is_dir():
        raise InvalidFileError(path, f"{existing_path} is not a directory")
    if not os.access(existing_path, os.W_OK):
        raise InvalidFileError(path, f"{existing_path} cannot be written to")


def write_report(report: Report, path: Path) -> None:
    check_report_path(path)
    text = importlib.import_module(f"{__name__}.{_MODULES_BY_SUFFIX[path.suffix.lower()]}").render_report(report)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InvalidFileError(path, error.strerror or str(error)) from None
