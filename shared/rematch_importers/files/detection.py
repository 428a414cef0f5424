"""Select a file's reader from its content and extension."""

import gzip
import re
from collections.abc import Iterator
from functools import partial

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.errors import SkippedRecord
from rematch_importers.files import json_files, json_source, parquet
from rematch_importers.files.base import InputFile, ParsedRecord
from rematch_importers.files.text import open_binary, open_text

_ZIP_SIGNATURE = b"PK\x03\x04"
_PARQUET_SIGNATURE = b"PAR1\x15"
_UNSUPPORTED_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "an XLS or password-protected workbook. Save it as XLSX without a password",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Decompress it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Decompress it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Decompress it, or use gzip",
    b"\x1f\x8b": "compressed with gzip twice. Decompress it",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"\xff\xff\xff\xff": "an Arrow stream. Save it as Parquet",
    b"%PDF-": "a PDF document, which cannot be imported",
}
_SIGNATURE_BYTES = 8
_MAX_FIRST_LINE_CHARACTERS = 2**20
_YAML_FIRST_LINE = re.compile(r"---$|- \w+:( |$)|(tests|prompts|providers):$|# yaml-language-server")


def read_file(file: InputFile, options: ImportOptions) -> Iterator[ParsedRecord | SkippedRecord]:
    # The table and YAML readers are imported lazily: openpyxl alone would slow down the start of every command.
    signature = _read_signature(file)
    if signature.startswith(_ZIP_SIGNATURE):
        from rematch_importers.files import workbook

        file.reject_options(options, "a workbook", "path", "encoding")
        return workbook.read_records(file, options)
    if signature.startswith(_PARQUET_SIGNATURE):
        file.reject_options(options, "a Parquet file", "encoding")
        source = parquet.open_source(file)
    elif not (first_line := _read_first_line(file)):
        source = None
    elif _is_yaml(file, first_line):
        from rematch_importers.files import yaml_files

        source = yaml_files.open_source(file)
    elif _is_json(file, first_line):
        source = json_source.open_source(file, first_line)
    else:
        from rematch_importers.files import delimited

        file.reject_options(options, "a CSV or TSV file", "path")
        return delimited.read_records(file, options)
    return json_files.read_records(file, source, options) if source else iter(())


def _read_signature(file: InputFile) -> bytes:
    """Return the first bytes after decompression. Raise InvalidFileError if they identify an unsupported format."""
    with open_binary(file) as stream:
        signature = stream.read(_SIGNATURE_BYTES)
        if isinstance(stream, gzip.GzipFile) and signature.startswith((_ZIP_SIGNATURE, _PARQUET_SIGNATURE)):
            raise file.build_error(None, "is a workbook or a Parquet file compressed with gzip. Decompress it")
    for prefix, description in _UNSUPPORTED_SIGNATURES.items():
        if signature.startswith(prefix):
            raise file.build_error(None, f"is {description}")
    return signature


def _read_first_line(file: InputFile) -> str:
    """Return the first non-blank line, stripped."""
    with open_text(file) as stream:
        lines = iter(partial(stream.readline, _MAX_FIRST_LINE_CHARACTERS), "")
        return next(filter(None, map(str.strip, lines)), "")


def _is_yaml(file: InputFile, first_line: str) -> bool:
    if file.suffix in (".yaml", ".yml"):
        return True
    return file.suffix in ("", ".txt") and bool(_YAML_FIRST_LINE.match(first_line))


def _is_json(file: InputFile, first_line: str) -> bool:
    has_json_suffix = file.suffix in (".json", *json_source.JSON_LINES_SUFFIXES)
    return has_json_suffix or (first_line[0] in "{[" and file.suffix not in (".csv", ".tsv"))
