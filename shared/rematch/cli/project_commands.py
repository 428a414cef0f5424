"""`init` and `schema`: the files of a new project."""

import os
import shlex
from pathlib import Path

from rematch.config.schema import render_schema
from rematch.errors import RematchError

_STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"


def print_schema() -> None:
    print(render_schema(), end="")


def write_starter(*, directory: Path) -> None:
    files = {file.name: file.read_text("utf-8") for file in sorted(_STARTER_DIRECTORY.iterdir()) if file.is_file()}
    files["experiment.schema.json"] = render_schema()
    if existing_names := [name for name in files if os.path.lexists(directory / name)]:
        raise RematchError(
            f"Nothing was written, since {directory.absolute()} has {', '.join(existing_names)} already."
            " Name another directory, as in: rematch init evals"
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with (directory / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise RematchError(f"Could not write {error.filename}: {error.strerror}") from None
    print(f"Wrote {', '.join(files)}.\nRun it: rematch compare {shlex.quote(str(directory / 'experiment.yaml'))}")
