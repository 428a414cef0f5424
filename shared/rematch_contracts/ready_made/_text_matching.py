"""Normalizes text, and parses the numbers in it."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

_ASCII_EQUIVALENTS = str.maketrans(
    {
        **dict.fromkeys("\u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))), " "),
        **dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", ""),  # Invisible characters.
        **dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc", "'"),
        **dict.fromkeys("\u201c\u201d\u201e\u201f", '"'),
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
        "\u2026": "...",
    }
)
# The longest match, so that 4 is in none of 42, 4.5, -4 and A4. The hyphen in 3-4 is not a minus sign.
_QUANTITY = re.compile(
    r"(?:(?P<sign>(?<![\w.])-)?(?P<prefix>[$€£¥₹]) ?)?"
    r"(?P<number>(?<![\w.])-?(?>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)*|\.\d+))"
    r"(?: ?(?P<suffix>[%$€£¥₹])(?!\d))?",
    re.ASCII,
)
LEADING_ZERO = re.compile(r"[-+]?0\d")
"""Marks an identifier, such as 007, which is not a number."""


class Quantity(NamedTuple):
    value: Decimal
    unit: str | None = None
    """A currency sign or %."""


def normalize_text(text: str, *, ignore_case: bool, literal: bool) -> str:
    """Return `text` in NFC. Unless `literal`, typographic spaces, quotes and hyphens become their ASCII forms."""
    if not (literal or text.isascii()):
        text = text.translate(_ASCII_EQUIVALENTS)
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text)


def iter_quantities(text: str) -> Iterator[Quantity]:
    return filter(None, map(_build_quantity, _QUANTITY.finditer(text.replace("\u2212", "-"))))


def parse_quantity(text: str) -> Quantity | None:
    match = _QUANTITY.fullmatch(text)
    return _build_quantity(match) if match else None


def _build_quantity(match: re.Match[str]) -> Quantity | None:
    number = match["number"]
    if number.count(".") > 1 or LEADING_ZERO.match(number):
        return None
    value = Decimal(number.replace(",", ""))
    return Quantity(value.copy_negate() if match["sign"] else value, match["prefix"] or match["suffix"])


def parse_expected(expected: Any, *, literal: bool) -> Any:
    """Return a number as a `Quantity`. Unless `literal`, also parse a string that is a quantity or a bool.

    A table's cells are always strings.
    """
    if type(expected) in (int, float):
        return Quantity(Decimal(str(expected)))
    if literal or not isinstance(expected, str):
        return expected
    text = normalize_text(expected, ignore_case=True, literal=False).strip()
    if text in ("true", "false"):
        return text == "true"
    return parse_quantity(text) or expected
