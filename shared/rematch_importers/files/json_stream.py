"""Stream values from a JSON document of any size."""

import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TextIO

import ijson

from rematch_importers.files.base import ARRAY_STEP, InputFile
from rematch_importers.files.json_repair import is_in_string_after, repair_json
from rematch_importers.files.text import MAX_RECORD_CHARACTERS, TOO_LONG_MESSAGE, open_text

_SPLIT_CHARACTERS = ' ,"]}\r\n'
"""No number, literal or escape sequence continues after one of these."""
_MAX_DEPTH = 200
_MAX_DIGITS = 4300
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_TOO_MANY_DIGITS = b"0" * (_MAX_DIGITS + 1)
_BUFFER_SIZE = 2**20
_MAX_PREVIEW_ITEMS = 20


def preview_first_value(file: InputFile) -> Any:
    """Return the first top-level value with its arrays truncated, which is enough to detect the format."""
    with open_text(file) as stream:
        parser = _StreamParser(file, stream)
        return parser.build_value(*next(parser.events), is_preview=True)


def iter_values(file: InputFile, steps: list[str], *, unwrap_arrays: bool) -> Iterator[tuple[str, Any]]:
    """Yield the location and value of each match of `steps` in each top-level value.

    With `unwrap_arrays`, apply `steps` to each item of a top-level array.
    """
    with open_text(file) as stream:
        parser = _StreamParser(file, stream)
        record_count = 0
        for event, value in parser.events:
            root_steps = [ARRAY_STEP, *steps] if unwrap_arrays and event == "start_array" else steps
            for line_number, record in parser.select_values(event, value, root_steps):
                record_count += 1
                yield f"record {record_count} (line {line_number})", record


class _StreamParser:
    """Wraps ijson's event stream to track line numbers and enforce limits."""

    def __init__(self, file: InputFile, stream: TextIO) -> None:
        self._file = file
        self._stream = stream
        self._line_number = 0
        self._is_at_line_start = True
        self._pending_text = ""
        """The end of the previous chunk of this line, which ijson has not received yet."""
        self._is_in_string = False
        self._value_length = 0
        """The number of characters read for the current value."""
        self.events = self._iter_events()

    def read(self, size: int) -> bytes:
        """Give ijson at most one line per call, since it does not report positions."""
        is_continued_line = not self._is_at_line_start
        text = self._read_line(size)
        if is_continued_line or not self._is_at_line_start:
            text = self._read_partial_line(text, size)
        elif "\\u" in text or "NaN" in text or "Infinity" in text:  # Saves a call on most lines.
            text = repair_json(text)
        content = text.encode()
        # An integer above Python's conversion limit crashes ijson's C parser, and with it the process.
        if len(content) > _MAX_DIGITS and _TOO_MANY_DIGITS in content.translate(_DIGITS_TO_ZEROS):
            raise self._file.build_error(self._line_number, f"has more than {_MAX_DIGITS:,} consecutive digits")
        return content

    def _read_line(self, size: int) -> str:
        if self._value_length > MAX_RECORD_CHARACTERS:
            raise self._file.build_error(self._line_number, f"a record is {TOO_LONG_MESSAGE}")
        if chunk := self._stream.readline(size):
            if self._is_at_line_start:
                self._line_number += 1
            self._is_at_line_start = chunk[-1] in "\r\n"
            self._value_length += len(chunk)
        return chunk

    def _read_partial_line(self, chunk: str, size: int) -> str:
        """Return repaired text that ends between tokens or escape sequences, and keep the rest for the next call."""
        text = self._pending_text
        while chunk and not (end := max(map(chunk.rfind, _SPLIT_CHARACTERS)) + 1):
            text += chunk
            chunk = self._read_line(size)
        if not chunk or self._is_at_line_start:
            end = len(chunk)
        text += chunk[:end]
        self._pending_text = chunk[end:]
        starts_in_string = self._is_in_string
        self._is_in_string = not self._is_at_line_start and is_in_string_after(text, starts_in_string=starts_in_string)
        return repair_json(text, starts_in_string=starts_in_string)

    def select_values(self, event: str, value: Any, steps: list[str]) -> Iterator[tuple[int, Any]]:
        """Consume the value that starts with `event`, and yield each match of `steps` with its line number."""
        self._value_length = 0
        if not steps:
            yield self._line_number, self.build_value(event, value)
        elif event == "start_array" and steps[0] == ARRAY_STEP:
            while (item_event := next(self.events))[0] != "end_array":
                yield from self.select_values(*item_event, steps[1:])
        elif event == "start_map":
            while (key_event := next(self.events))[0] != "end_map":
                if key_event[1] == steps[0]:
                    yield from self.select_values(*next(self.events), steps[1:])
                else:
                    self._skip_value(next(self.events)[0])
        else:
            self._skip_value(event)

    def build_value(self, event: str, value: Any, *, is_preview: bool = False) -> Any:
        """Consume and return the value that starts with `event`. With `is_preview`, truncate it."""
        root: list[Any] = []
        containers: list[Any] = [root]
        key = None
        while True:
            if event == "map_key":
                key = value
            elif event in ("end_map", "end_array"):
                containers.pop()
            else:
                container = containers[-1]
                if event in ("start_map", "start_array"):
                    value = {} if event == "start_map" else []
                    containers.append(value)
                    self._check_depth(len(containers) - 1)
                elif type(value) is Decimal:
                    value = float(value)
                    if math.isinf(value):
                        raise self._file.build_error(self._line_number, "not valid JSON: a number is too large")
                if type(container) is dict:
                    container[key] = value
                elif not is_preview or len(container) < _MAX_PREVIEW_ITEMS:
                    container.append(value)
                elif container is root[0]:
                    return container
            if len(containers) == 1 or (is_preview and self._value_length > MAX_RECORD_CHARACTERS - _BUFFER_SIZE):
                return root[0]
            event, value = next(self.events)

    def _iter_events(self) -> Iterator[tuple[str, Any]]:
        try:
            yield from ijson.basic_parse(self, buf_size=_BUFFER_SIZE, multiple_values=True)
        except ijson.JSONError as error:
            message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            # The remaining lines of `message` quote the file, and could leak text that should be redacted.
            raise self._file.build_error(self._line_number, f"not valid JSON: {message.splitlines()[0]}") from None
        except (UnicodeDecodeError, ArithmeticError) as error:
            if isinstance(error, UnicodeDecodeError) and not error.object[error.start :].startswith(b"\xed"):
                raise  # The file's encoding is invalid, rather than an escape sequence in it.
            cause = "not valid JSON: an unpaired surrogate, or a number that is too large"
            raise self._file.build_error(self._line_number, cause) from None

    def _skip_value(self, event: str) -> None:
        depth = 1 if event in ("start_map", "start_array") else 0
        while depth:
            self._value_length = 0
            event = next(self.events)[0]
            if event in ("start_map", "start_array"):
                depth += 1
                self._check_depth(depth)
            elif event in ("end_map", "end_array"):
                depth -= 1

    def _check_depth(self, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise self._file.build_error(self._line_number, f"nested more than {_MAX_DEPTH} levels deep")
