"""Tells a call counter from a cache, among the files that another version has written."""

import re
from contextlib import suppress
from pathlib import Path

_MAX_COUNTER_BYTES = 20
_COUNTER_CONTENT = re.compile(rb"\d*\s*")
"""Also matches an empty file, which a concurrent writer has just truncated."""


class CounterDetector:
    """A counter contains one integer, and the call that reads it changes it. A cache hit leaves its entry unchanged."""

    def __init__(self) -> None:
        self._pending_contents: dict[str, bytes] = {}
        self._counter_paths: set[str] = set()

    def record_read(self, path: str) -> bool:
        """Return whether `path` may be a counter."""
        content = _read_counter(path)
        if content is not None and path not in self._counter_paths:
            self._pending_contents.setdefault(path, content)
        return content is not None

    def pop_unchanged_paths(self) -> list[str]:
        """Return the paths read since the last call of this method that proved not to be counters."""
        pending_contents, self._pending_contents = self._pending_contents, {}
        self._counter_paths.update(
            path for path, content in pending_contents.items() if _read_counter(path) not in (None, content)
        )
        return [path for path in pending_contents if path not in self._counter_paths]


def _read_counter(path: str) -> bytes | None:
    with suppress(OSError):
        if Path(path).is_file() and Path(path).stat().st_size <= _MAX_COUNTER_BYTES:
            content = Path(path).read_bytes()
            return content if _COUNTER_CONTENT.fullmatch(content) else None
    return None
