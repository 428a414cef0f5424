"""The bundle file: gzipped JSON Lines with a version header, then one command per line."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from rematch_contracts.base import Model, format_validation_errors
from rematch_contracts.commands import Command, ImportConversations, RegisterPipelineVersion
from rematch_contracts.envelope import MAX_MESSAGE_BYTES
from rematch_importers.errors import InvalidFileError

_HEADER_LINE = b'{"rematch_bundle":1}\n'


class _BundleLine(Model):
    pipeline_version: RegisterPipelineVersion | None = None
    conversations: ImportConversations | None = None


def encode_bundle_line(command: Command) -> bytes:
    field_name = "conversations" if isinstance(command, ImportConversations) else "pipeline_version"
    return _BundleLine.model_validate({field_name: command}).to_canonical_json()


def write_bundle(lines: Iterable[bytes], path: Path) -> None:
    """Write the header and `lines`, each an encoded command with its line terminator."""
    with gzip.open(path, "wb", compresslevel=3) as file:
        file.write(_HEADER_LINE)
        file.writelines(lines)


def read_bundle(path: Path) -> Iterator[Command]:
    """Yield the commands in `path`. Raise InvalidFileError at the first invalid line."""
    line_number = 1
    try:
        with gzip.open(path) as file:
            if file.readline(len(_HEADER_LINE)) != _HEADER_LINE:
                raise InvalidFileError(path, "is not a bundle that this Rematch can read")
            for line in iter(partial(file.readline, MAX_MESSAGE_BYTES), b""):
                line_number += 1
                yield from (command for _, command in _BundleLine.model_validate_json(line) if command)
    except ValidationError as error:
        raise InvalidFileError(path, format_validation_errors(error.errors()), line_number) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidFileError(path, f"cannot be read as a bundle: {error}") from None
