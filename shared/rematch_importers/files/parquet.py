"""Stream the rows of a Parquet file as JSON records. It needs the `parquet` extra."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from rematch_importers.files.base import InputFile, RawRecords, RecordSource, select_values
from rematch_importers.files.text import (
    MAX_RECORD_CHARACTERS,
    MAX_UNCOMPRESSED_BYTES,
    TOO_LARGE_MESSAGE,
    TOO_LONG_MESSAGE,
)

_MAX_BATCH_ROWS = 64
_BUFFER_BYTES = 2**20
_MAX_ROW_GROUP_MIB = 1024


def open_source(file: InputFile) -> RecordSource | None:
    """Return None if the file has no rows."""
    first_item = next(_read_records(file), None)
    if first_item is None:
        return None
    return RecordSource(first_item[1], None, lambda steps: select_values(_read_records(file), steps))


def _read_records(file: InputFile) -> RawRecords:
    byte_count = 0
    for row_number, row in enumerate(_read_rows(file), start=1):
        location = f"row {row_number}"
        try:
            content = to_json(row, inf_nan_mode="null")
        except PydanticSerializationError:
            raise file.build_error(location, "has binary data, such as an image. Remove that column") from None
        byte_count += len(content)
        if len(content) > MAX_RECORD_CHARACTERS:
            raise file.build_error(location, TOO_LONG_MESSAGE)
        if byte_count > MAX_UNCOMPRESSED_BYTES:
            raise file.build_error(None, TOO_LARGE_MESSAGE)
        yield location, _drop_absent_fields(from_json(content))


def _read_rows(file: InputFile) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise file.build_error(None, "is a Parquet file. To read it: pip install 'rematch-eval[parquet]'") from None
    try:
        with pyarrow.parquet.ParquetFile(file.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as parquet_file:
            metadata = parquet_file.metadata
            for index in range(metadata.num_row_groups):
                byte_count = max(metadata.row_group(index).total_byte_size, 1)
                if byte_count > _MAX_ROW_GROUP_MIB * 2**20:
                    raise file.build_error(None, f"has a row group of more than {_MAX_ROW_GROUP_MIB:,} MiB")
                # Dictionary encoding lets every row repeat a value that is as large as the row group.
                batch_rows = min(_MAX_BATCH_ROWS, _MAX_ROW_GROUP_MIB * 2**20 // byte_count)
                for batch in parquet_file.iter_batches(batch_rows, row_groups=[index], use_threads=False):
                    for column_index, field in enumerate(batch.schema):
                        if field.type == pyarrow.float32():  # A direct cast turns 0.1 into 0.10000000149011612.
                            column = batch.column(column_index).cast("string").cast("float64")
                            batch = batch.set_column(column_index, field.name, column)
                    yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise file.build_error(None, f"is not a valid Parquet file: {str(error)[:200]}") from None


def _drop_absent_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives each row, and each object in a list, a null for every field that only others have."""
    return {
        key: _drop_nested_nulls(value) if isinstance(value, list) else value
        for key, value in record.items()
        if value is not None
    }


def _drop_nested_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _drop_nested_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_drop_nested_nulls, value)) if isinstance(value, list) else value
