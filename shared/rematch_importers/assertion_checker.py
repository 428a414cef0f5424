"""Find the assertions of imported test cases that the Evaluator `assertions` cannot run."""

from collections import Counter
from collections.abc import Iterator

from pydantic import ValidationError

from rematch_contracts.base import format_validation_errors
from rematch_contracts.models.assertion_types import METADATA_KEY
from rematch_contracts.models.assertions import Assertion
from rematch_contracts.models.conversations import TestCase

_MAX_FEATURES = 50
_MAX_FEATURE_CHARACTERS = 100


class AssertionChecker:
    def __init__(self) -> None:
        self._counts_by_feature: Counter[str] = Counter()
        self._first_error: str | None = None

    def check_test_case(self, case: TestCase) -> None:
        items = case.metadata[METADATA_KEY]
        if not isinstance(items, list):
            self._first_error = self._first_error or f"{case.id}: should be a list"
            return
        for item in items:
            try:
                feature = Assertion.model_validate(item).find_unsupported_feature()
            except ValidationError as error:
                self._first_error = self._first_error or f"{case.id}: {format_validation_errors(error.errors())}"
                continue
            if feature:
                is_new = feature not in self._counts_by_feature
                exceeds_limit = len(self._counts_by_feature) >= _MAX_FEATURES or len(feature) > _MAX_FEATURE_CHARACTERS
                self._counts_by_feature["others" if is_new and exceeds_limit else feature] += 1

    def format_warnings(self) -> Iterator[str]:
        if self._counts_by_feature:
            features = ", ".join(f"{feature} ({count:,})" for feature, count in self._counts_by_feature.most_common())
            yield f"These assertions are stored, but cannot be run: {features}."
        if self._first_error:
            yield f"Some assertions are invalid and cannot be run. The first is in test case {self._first_error}."
