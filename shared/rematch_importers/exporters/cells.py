"""Convert arbitrary values to table cells."""

import math
from decimal import Decimal
from numbers import Integral, Real

from pydantic_core import to_jsonable_python

from rematch_contracts.models.templates import as_text

Cell = str | int | float | bool | None


def to_cell(value: object) -> Cell:
    """Return `value` as a scalar. NaN and infinities become None, and structures become JSON text."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real | Decimal):
        return float(value) if math.isfinite(value) else None
    return as_text(to_jsonable_python(value, fallback=str))
