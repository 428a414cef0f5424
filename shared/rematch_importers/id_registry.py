"""Assign test case ids that are unique within a file and independent of record order."""

from rematch_contracts.base import compute_fingerprint
from rematch_contracts.commands import MAX_TEST_CASES
from rematch_importers.files.base import Location, ParsedRecord, format_location

_HASHED_FIELDS = ("expected", "metadata", "inputs", "setup", "cleanup")
"""Hashed into a generated id, in addition to `messages`."""


class IdRegistry:
    def __init__(self) -> None:
        self._locations_by_id: dict[str, Location] = {}
        self._duplicate_counts: dict[str, int] = {}

    def choose_id(self, record: ParsedRecord) -> object:
        """Return the record's explicit id if it is usable; otherwise generate an id from its content."""
        explicit_id = record.fields.get("id")
        if explicit_id is not None and not (record.is_duplicate_id_allowed and explicit_id in self._locations_by_id):
            return explicit_id
        content = [(key, value) for key in _HASHED_FIELDS if (value := record.fields.get(key)) not in (None, {})]
        prefix = record.id_prefix if explicit_id is None else f"{explicit_id}-"
        generated_id = prefix + compute_fingerprint(record.fields.get("messages"), *content)[:10]
        if generated_id not in self._locations_by_id:
            return generated_id
        self._duplicate_counts[generated_id] = self._duplicate_counts.get(generated_id, 1) + 1
        return f"{generated_id}-{self._duplicate_counts[generated_id]}"

    def register_id(self, case_id: str, location: Location) -> None:
        """Raise ValueError if `case_id` is already registered, or if the Dataset is full."""
        if case_id in self._locations_by_id:
            raise ValueError(f"the id {case_id!r} is already used on {format_location(self._locations_by_id[case_id])}")
        if len(self._locations_by_id) == MAX_TEST_CASES:
            raise ValueError(f"a Dataset holds up to {MAX_TEST_CASES:,} test cases")
        self._locations_by_id[case_id] = location
