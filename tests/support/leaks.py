"""Searches stored data for planted markers, also inside compressed values."""

import gzip
import io
import re
import subprocess
import zipfile
from contextlib import suppress

import zstandard

from rematch_stack.embedded import postgres

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def decompress_file(data):
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return data


def read_backup(path):
    """Return the backup as SQL, followed by the decoded and decompressed value of each `bytea`."""
    script = subprocess.run(
        [postgres.find_program("pg_restore"), "--file=-", path], capture_output=True, check=True
    ).stdout
    values = [bytes.fromhex(value.decode()) for value in re.findall(rb"\\\\x((?:[0-9a-f]{2})+)", script)]
    return b"\n".join([script, *map(decompress_value, values)])


def decompress_value(value):
    with suppress(zstandard.ZstdError):
        if value.startswith(_ZSTD_MAGIC):
            return zstandard.ZstdDecompressor().decompressobj().decompress(value)
    return value


def find_files_containing(directory, marker):
    # grep skips the holes in Kafka's sparse index files, and tolerates files that are deleted meanwhile.
    command = ["grep", "--recursive", "--files-with-matches", "--no-messages", "--fixed-strings", marker, directory]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
