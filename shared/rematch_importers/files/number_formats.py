"""Render a spreadsheet's numbers and dates as their number formats (ECMA-376, 18.8.31) show them in English."""

import math
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
_ELAPSED_TIME = re.compile(r"\[(h+|m+|s+)\]", re.IGNORECASE)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_FRACTION = re.compile(r"([#0]+ +)?[#0?]+/(?:([#0?]{1,5})|([1-9]\d{0,4}))")
_NON_ENGLISH_LOCALE = re.compile(r"\[\$-(?![0-9a-f]*09\]|en\b|f[48]00|x-sys)", re.IGNORECASE)
_DIGIT_PLACEHOLDERS = ("0", "#", "?")
_MAX_FORMAT_CHARACTERS = 255
_DECIMAL_CONTEXT = Context(prec=2000, rounding=ROUND_HALF_UP)
_ISO_DATE_FORMATS = {"mm-dd-yy", "m/d/yy h:mm", "yyyy-mm-dd h:mm:ss", "yyyy-mm-dd hh:mm:ss"}
"""The two built-in formats that follow the viewer's locale, and the defaults of openpyxl and pandas."""
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SECONDS_BY_UNIT = {"h": 3600, "m": 60, "s": 1}


class _Token(NamedTuple):
    code: str
    """A format code in lower case, or an empty string for literal text."""
    text: str


def format_number(value: float, number_format: str) -> str:
    general_text = str(value) if isinstance(value, int) else f"{value:.15g}"  # A spreadsheet's precision.
    if number_format in ("General", "@") or len(number_format) > _MAX_FORMAT_CHARACTERS or not abs(value) < math.inf:
        return general_text
    number = Decimal(general_text)
    tokens, has_minus = _select_section(_parse_sections(number_format), number)
    codes = [token.code for token in tokens]
    if "general" in codes or "@" in codes:
        text = "".join(general_text.lstrip("-") if token.code in ("general", "@") else token.text for token in tokens)
    elif "/" in codes and (fraction := _FRACTION.search("".join(code or " " for code in codes))):
        text = _format_fraction(abs(number), fraction)
    else:
        text = _format_decimal(abs(number), tokens)
    if not any(map(str.isalnum, text)):  # Accounting formats show zero as a dash, and `;;;` hides the value.
        return general_text
    return f"-{text.strip()}" if has_minus and re.search("[1-9]", text) else text.strip()


def format_date(value: date | time | timedelta, number_format: str) -> str:
    """Return ISO 8601 if what `number_format` shows depends on the locale."""
    if isinstance(value, timedelta):
        moment = _SPREADSHEET_EPOCH + abs(value)
    elif isinstance(value, time):
        moment = datetime.combine(_SPREADSHEET_EPOCH, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    lowercase_format = number_format.lower().replace("\\", "")
    has_foreign_names = re.search("mmm|ddd", lowercase_format) and _NON_ENGLISH_LOCALE.search(number_format)
    is_unusable = lowercase_format == "general" or len(number_format) > _MAX_FORMAT_CHARACTERS
    if lowercase_format in _ISO_DATE_FORMATS or has_foreign_names or is_unusable:
        return str(value).removesuffix(" 00:00:00")
    tokens = _parse_sections(number_format)[0]
    codes = [token.code for token in tokens]
    if "0" not in codes:
        moment += timedelta(milliseconds=500)  # Rounds to whole seconds.
    text = "".join(_format_date_part(moment, codes, index) or token.text for index, token in enumerate(tokens))
    return f"-{text}" if isinstance(value, timedelta) and value < timedelta() else text


@lru_cache(maxsize=256)
def _parse_sections(number_format: str) -> list[list[_Token]]:
    sections: list[list[_Token]] = [[]]
    for text in _TOKEN.findall(number_format):
        if text == ";":
            sections.append([])
        elif text[0] in '"\\':
            sections[-1].append(_Token("", text[1:-1] if text[0] == '"' else text[1:]))
        elif text.startswith("[$"):  # A currency and a locale, such as [$€-407].
            sections[-1].append(_Token("", text[2:-1].partition("-")[0]))
        elif _ELAPSED_TIME.fullmatch(text) or _CONDITION.fullmatch(text):
            sections[-1].append(_Token(text.lower(), ""))
        elif text[0] not in "[_*":  # Colours and padding show no text.
            sections[-1].append(_Token(text.lower(), text))
    return sections


def _select_section(sections: list[list[_Token]], number: Decimal) -> tuple[list[_Token], bool]:
    """Return the section for `number`, and whether to put a minus sign before it."""
    conditions = [_CONDITION.search("".join(token.code for token in section)) for section in sections]
    if any(conditions):
        for section, condition in zip(sections, conditions, strict=True):
            if condition is None or "<=>"[int(number.compare(Decimal(condition[2]))) + 1] in condition[1]:
                return section, number < 0
        return [], False
    if number < 0 and len(sections) > 1 and _Token("@", "@") not in sections[1]:
        return sections[1], False
    return sections[2 if number == 0 and len(sections) > 2 else 0], number < 0


def _format_fraction(number: Decimal, pattern: re.Match[str]) -> str:
    has_integer_part, placeholders, fixed_denominator = pattern.groups()
    if fixed_denominator:
        denominator = int(fixed_denominator)
        numerator = round(number * denominator)
    else:
        numerator, denominator = Fraction(number).limit_denominator(10 ** len(placeholders) - 1).as_integer_ratio()
    if not has_integer_part:
        return f"{numerator}/{denominator}"
    integer, numerator = divmod(numerator, denominator)
    return f"{integer or ''} {numerator}/{denominator}" if numerator else str(integer)


def _format_decimal(number: Decimal, tokens: list[_Token]) -> str:
    codes = [token.code for token in tokens]
    end = next((index for index, code in enumerate(codes) if code in ("e+", "e-")), len(codes))
    point = codes.index(".") if "." in codes[:end] else end
    placeholders = [index for index, code in enumerate(codes[:end]) if code in _DIGIT_PLACEHOLDERS]
    if not placeholders:
        return "".join(token.text for token in tokens)
    integer_width = sum(index < point for index in placeholders)
    commas = [index for index, code in enumerate(codes) if code == "," and index > placeholders[0]]
    scaling_comma_count = sum(index > placeholders[-1] for index in commas)
    number = number.scaleb(2 * codes.count("%") - 3 * scaling_comma_count, _DECIMAL_CONTEXT)
    precision = Decimal(1).scaleb(integer_width - len(placeholders))
    exponent_text = ""
    if end < len(codes):
        step = max(integer_width, 1)
        exponent = number.adjusted() // step * step if number else 0
        if number.scaleb(-exponent).quantize(precision, context=_DECIMAL_CONTEXT) >= 10**step:
            exponent += step
        number = number.scaleb(-exponent)
        sign = "-" if exponent < 0 else codes[end][1].strip("-")
        exponent_text = tokens[end].text[0] + sign + _fill_integer(str(abs(exponent)), tokens[end + 1 :])
    integer, _, decimals = f"{number.quantize(precision, context=_DECIMAL_CONTEXT):f}".partition(".")
    if len(commas) > scaling_comma_count:
        grouped_integer = f"{Decimal(integer):,f}" if integer != "0" or "0" in codes[:point] else ""
        prefix, suffix = tokens[: placeholders[0]], tokens[placeholders[max(integer_width - 1, 0)] + 1 : point]
        text = _fill_integer("", prefix) + grouped_integer + _fill_integer("", suffix)
    else:
        text = _fill_integer(integer.lstrip("0"), tokens[:point])
        if not integer_width:
            text += integer.lstrip("0")
    return text + _fill_decimals(decimals.rstrip("0"), tokens[point + 1 : end]) + exponent_text


def _fill_integer(digits: str, tokens: list[_Token]) -> str:
    """Fill the placeholders from the right. The leftmost takes all remaining digits."""
    remaining_count = sum(token.code in _DIGIT_PLACEHOLDERS for token in tokens)
    parts = []
    for token in reversed(tokens):
        if token.code in _DIGIT_PLACEHOLDERS:
            remaining_count -= 1
            split_index = -1 if remaining_count else 0
            parts.append(digits[split_index:] or token.code.strip("#?"))
            digits = digits[:split_index]
        elif token.code != ",":
            parts.append(token.text)
    return "".join(reversed(parts))


def _fill_decimals(digits: str, tokens: list[_Token]) -> str:
    remaining_digits = iter(digits)
    text = "".join(
        next(remaining_digits, token.code.strip("#?")) if token.code in _DIGIT_PLACEHOLDERS else token.text
        for token in tokens
        if token.code != ","
    )
    return f".{text}" if text[:1].isdigit() else text


def _format_date_part(moment: datetime, codes: list[str], index: int) -> str | None:
    """Return the text for `codes[index]`, or None if it is literal text."""
    code = codes[index]
    if _ELAPSED_TIME.fullmatch(code):
        elapsed = int((moment - _SPREADSHEET_EPOCH).total_seconds()) // _SECONDS_BY_UNIT[code[1]]
        return str(elapsed).zfill(len(code) - 2)
    width = len(code)
    match code[:1]:
        case "a" if "/" in code:
            return ("AM" if moment.hour < 12 else "PM")[: width // 2]
        case "y":
            return str(moment.year) if width > 2 else f"{moment:%y}"
        case "d":
            return str(moment.day).zfill(width) if width < 3 else moment.strftime("%a" if width == 3 else "%A")
        case "m" if width > 2:
            return f"{moment:%B}"[: {3: 3, 5: 1}.get(width)]
        case "m":
            return str(moment.minute if _is_minute(codes, index) else moment.month).zfill(width)
        case "h":
            has_twelve_hours = "am/pm" in codes or "a/p" in codes
            return str((moment.hour - 1) % 12 + 1 if has_twelve_hours else moment.hour).zfill(width)
        case "s":
            return str(moment.second).zfill(width)
        case "0":
            return f"{moment:%f}"[codes[:index].count("0") :][:1]
    return None


def _is_minute(codes: list[str], index: int) -> bool:
    """`m` means minutes after hours or before seconds, and otherwise the month."""
    units_before, units_after = (re.sub("[^ymdhs]", "", "".join(part)) for part in (codes[:index], codes[index + 1 :]))
    return units_before.endswith("h") or units_after.startswith("s")
