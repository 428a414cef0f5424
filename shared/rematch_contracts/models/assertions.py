"""A test case's assertions: deterministic checks of the answer, listed in `metadata.assertions`."""

from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from rematch_contracts.base import Model
from rematch_contracts.models.assertion_types import (
    find_unsupported_feature,
    validate_assertion_value,
)


class Assertion(Model):
    """One check of the answer. An assertion that Rematch cannot run is valid, so that importing it loses nothing."""

    model_config = ConfigDict(extra="allow")

    type: str = Field(min_length=1)
    """A key of `assertion_types.SUPPORTED_TYPES`. The prefix `not-` inverts the result."""
    value: Any = None
    threshold: float | None = None
    weight: float = Field(default=1, ge=0)
    """Its share of the test case's score. An assertion of weight 0 cannot fail the test case."""
    metric: str | None = None
    """A label for the rationale."""

    def find_unsupported_feature(self) -> str | None:
        """Return the name of what prevents running this assertion, or None if it can run."""
        return find_unsupported_feature(dict(self))

    @model_validator(mode="after")
    def _validate_value(self) -> Self:
        validate_assertion_value(self.type, self.value)
        return self
