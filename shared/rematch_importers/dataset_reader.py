"""Read validated test cases from a file of any supported format, and apply the import options."""

import heapq
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from rematch_contracts.base import compute_fingerprint, format_validation_errors
from rematch_contracts.models import assertion_types
from rematch_contracts.models.clusters import METADATA_PREFIX
from rematch_contracts.models.conversations import Span, TestCase
from rematch_contracts.models.imports import ImportOptions, ImportSummary
from rematch_contracts.models.templates import as_text
from rematch_importers.assertion_checker import AssertionChecker
from rematch_importers.errors import EmptyFileError, SkippedRecord
from rematch_importers.files.base import InputFile
from rematch_importers.files.detection import read_file
from rematch_importers.format_names import NATIVE_FORMAT, OPENAI_FORMAT
from rematch_importers.id_registry import IdRegistry
from rematch_importers.import_notes import ImportNotes
from rematch_importers.redaction import Redactor

Redactable = TypeVar("Redactable", TestCase, Span)

_MAX_EXAMPLES = 3
_MAX_EXAMPLE_CHARACTERS = 200
_MAX_EXAMPLE_ITEMS = 20
_MAX_SKIP_REASONS = 10
_MAX_ORIGIN_CHARACTERS = 150
_TASK_ID_KEYS = ("task_id", "instance_id", "question_id")
"""The keys of tau-bench and tau2-bench, SWE-bench, and MT-Bench."""


class DatasetReader:
    """An iterable that streams a file's test cases and raises InvalidFileError at the first invalid record.

    `summary` is complete once the iterator is exhausted.
    """

    def __init__(self, path: Path, options: ImportOptions | None = None, name: str | None = None) -> None:
        """`name` replaces a temporary `path` in error messages, in format detection and as the test cases' origin."""
        self._options = options or ImportOptions()
        self._file = InputFile(path, Path(name) if name else path, self._options.encoding or "UTF-8", ImportNotes())
        self.summary = ImportSummary()

    def __iter__(self) -> Iterator[TestCase]:
        options = self._options
        self.summary = ImportSummary()
        try:
            redactor = Redactor(options.redact)
        except ValueError as error:
            raise self._file.build_error(None, str(error)) from None
        cases: Iterable[TestCase] = self._read_test_cases(redactor)
        if options.sample:
            sample = heapq.nsmallest(options.sample, cases, key=lambda case: compute_fingerprint(options.seed, case.id))
            cases = sorted(sample, key=lambda case: case.id)
        if options.redact or options.tags or options.pipeline or options.version:
            cases = (self._apply_options(case, redactor) for case in cases)
        yield from _accumulate_summary(cases, self.summary)
        if not self.summary.test_cases and not self.summary.skipped:
            raise EmptyFileError(self._file.display_name, "is empty: it has no rows or records, and so no test cases")
        notes = self._file.notes
        if options.seed and not options.sample:
            notes.add_warning("The option seed has no effect without sample.")
        self.summary.field_roles = {redactor.redact_text(name): role for name, role in notes.field_roles.items()}
        self.summary.warnings = list(map(redactor.redact_text, notes.warnings))

    def _read_test_cases(self, redactor: Redactor) -> Iterator[TestCase]:
        id_registry, summary = IdRegistry(), self.summary
        assertion_checker = AssertionChecker()
        printable_name = "".join(filter(str.isprintable, self._file.display_name.name)).strip()
        origin = printable_name[-_MAX_ORIGIN_CHARACTERS:] or None
        for record in read_file(self._file, self._options):
            if isinstance(record, SkippedRecord):
                summary.skipped += 1
                if summary.skipped <= _MAX_SKIP_REASONS:
                    summary.skipped_because.append(redactor.redact_text(f"{record.location}: {record.reason}"))
                continue
            # A record with only plain messages matches several formats, so a later record may be more specific.
            if record.format != summary.format and summary.format in ("", OPENAI_FORMAT):
                summary.format = record.format
            try:
                record.fields["id"] = id_registry.choose_id(record)
                if record.format != NATIVE_FORMAT:  # Cheaper than building the default source and changing it.
                    record.fields.setdefault("source", {"origin": origin})
                case = TestCase.model_validate(record.fields)
                id_registry.register_id(case.id, record.location)
            except ValidationError as error:
                raise self._file.build_error(record.location, format_validation_errors(error.errors())) from None
            except ValueError as error:
                raise self._file.build_error(record.location, str(error)) from None
            if assertion_types.METADATA_KEY in case.metadata:
                assertion_checker.check_test_case(case)
            if record.format != NATIVE_FORMAT:
                if case.source.origin is None:
                    case.source.origin = origin
                if summary.cluster_by is None and not case.metadata.keys().isdisjoint(_TASK_ID_KEYS):
                    summary.cluster_by = _find_task_id_key(case)
            yield case
        for warning in assertion_checker.format_warnings():
            self._file.notes.add_warning(warning)

    def _apply_options(self, case: TestCase, redactor: Redactor) -> TestCase:
        options = self._options
        try:
            case = redactor.redact_model(case)
            case.source.pipeline = options.pipeline or case.source.pipeline
            case.source.version = options.version or case.source.version
            if options.tags:
                unique_tags = list(dict.fromkeys(case.tags + options.tags))
                case = TestCase.model_validate(dict(case, tags=unique_tags))
        except ValidationError as error:
            location = f"test case {redactor.redact_text(case.id)}, after redaction and tagging"
            raise self._file.build_error(location, format_validation_errors(error.errors())) from None
        return case


def redact_model(case_or_span: Redactable, patterns: Iterable[str]) -> Redactable:
    """Return `case_or_span` with every string redacted, at any depth. Raise ValueError for an invalid pattern."""
    return Redactor(patterns).redact_model(case_or_span)


def _find_task_id_key(case: TestCase) -> str | None:
    return next((METADATA_PREFIX + key for key in _TASK_ID_KEYS if case.metadata.get(key) not in (None, "")), None)


def _accumulate_summary(cases: Iterable[TestCase], summary: ImportSummary) -> Iterator[TestCase]:
    """Yield `cases` unchanged, and record their counts and examples in `summary`."""
    case_count = turn_count = tool_call_count = 0
    for case_count, case in enumerate(cases, start=1):
        for message in case.messages:
            if message.role == "user":
                turn_count += 1
            tool_call_count += len(message.tool_calls or ())
        for turn_metadata in case.turn_facts:
            for usage in filter(None, turn_metadata.llm_calls):
                summary.input_tokens += usage.input_tokens
                summary.output_tokens += usage.output_tokens
        if case_count <= _MAX_EXAMPLES:
            summary.examples.append(_build_example(case))
        yield case
    summary.test_cases = case_count
    summary.user_turns = turn_count
    summary.tool_calls = tool_call_count


def _build_example(case: TestCase) -> dict[str, Any]:
    turns = case.get_recording().turns
    values = {"question": turns[0].request, "reply": turns[0].reply, "expected": case.expected}
    return {
        "id": case.id,
        "turns": len(turns),
        **{name: _truncate_text(as_text(value)) for name, value in values.items() if value is not None},
        "tags": case.tags[:_MAX_EXAMPLE_ITEMS],
        "metadata": [_truncate_text(key) for key in sorted(case.metadata)[:_MAX_EXAMPLE_ITEMS]],
    }


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_EXAMPLE_CHARACTERS else text[: _MAX_EXAMPLE_CHARACTERS - 1] + "…"
