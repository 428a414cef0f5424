"""Stream the lines of text and JSON Lines files, which may be gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TextIO

from pydantic_core import from_json

from rematch_importers.files.base import InputFile
from rematch_importers.files.json_repair import repair_json

MAX_RECORD_CHARACTERS = 24 * 2**20
TOO_LONG_MESSAGE = f"longer than {MAX_RECORD_CHARACTERS // 2**20} MiB"
MAX_UNCOMPRESSED_BYTES = 4 * 2**30
TOO_LARGE_MESSAGE = f"unpacks to more than {MAX_UNCOMPRESSED_BYTES // 2**30} GiB"
_GZIP_SIGNATURE = b"\x1f\x8b"
_BYTE_ORDER_MARK = "\ufeff"


class _LimitedGzipFile(gzip.GzipFile):
    def read1(self, size: int = -1) -> bytes:
        """TextIOWrapper reads through this method."""
        if self.tell() > MAX_UNCOMPRESSED_BYTES:
            raise OSError(TOO_LARGE_MESSAGE)
        return super().read1(size)


@contextmanager
def open_binary(file: InputFile) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Open `file`, and decompress it if it is gzipped. Raise InvalidFileError for I/O errors."""
    try:
        with file.path.open("rb") as stream:
            yield _LimitedGzipFile(fileobj=stream) if stream.peek().startswith(_GZIP_SIGNATURE) else stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise file.build_error(None, f"is not a valid gzip file: {error}") from None
    except OSError as error:
        raise file.build_error(None, error.strerror or str(error)) from None


@contextmanager
def open_text(file: InputFile) -> Iterator[TextIO]:
    """Open `file` without newline translation. Raise InvalidFileError for I/O and decoding errors."""
    with open_binary(file) as binary_stream:
        try:
            stream = io.TextIOWrapper(binary_stream, encoding=file.encoding, newline="")
        except (LookupError, ValueError):
            raise file.build_error(None, f"encoding: {file.encoding[:40]!r} is not a known text encoding") from None
        try:
            with stream:
                if stream.read(1) != _BYTE_ORDER_MARK:
                    stream.seek(0)
                yield stream
        except UnicodeError:
            hint = "Save it as UTF-8, or set the option encoding, such as to cp1252 (Excel) or utf-16 (PowerShell)"
            raise file.build_error(None, f"is not {file.encoding} text. {hint}") from None


def read_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    """Yield each line with its number. Raise InvalidFileError for a line longer than MAX_RECORD_CHARACTERS."""
    with open_text(file) as stream:
        lines = iter(partial(stream.readline, MAX_RECORD_CHARACTERS + 1), "")
        for line_number, line in enumerate(lines, start=1):
            if len(line) > MAX_RECORD_CHARACTERS:
                raise file.build_error(line_number, TOO_LONG_MESSAGE)
            yield line_number, line


def read_json_lines(file: InputFile) -> Iterator[tuple[int, Any]]:
    """Yield the number and the parsed value of each non-blank line."""
    for line_number, line in read_lines(file):
        if text := line.strip():
            try:
                value = from_json(text, allow_inf_nan=False)
            except ValueError:
                value = _parse_repaired_line(file, line_number, text)
            yield line_number, value


def _parse_repaired_line(file: InputFile, line_number: int, text: str) -> Any:
    try:
        return from_json(repair_json(text), allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        detail = str(error).replace("at line 1 ", "at ")
        raise file.build_error(line_number, f"not valid JSON: {detail}") from None
