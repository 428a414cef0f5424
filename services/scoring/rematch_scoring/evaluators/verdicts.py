"""Parses a judge's reply. A verdict with exactly one reading is accepted, and none is guessed. No I/O."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from rematch_contracts.models.evaluators import Judge
from rematch_contracts.models.reasoning import split_reasoning
from rematch_contracts.models.templates import as_text
from rematch_providers.json_extraction import extract_json_objects

NOT_APPLICABLE = "not applicable"
_NOT_APPLICABLE_SPELLINGS = (NOT_APPLICABLE, "not_applicable", "not-applicable", "n/a", "na")
_RATIONALE_FIELDS = ("rationale", "reason", "reasoning", "explanation")
_FIELD_NAMES = {"score": "score|rating", "label": "label|verdict"}
_MAX_TEXT_REPLY_LENGTH = 20_000
_DECORATION = " \t\r\n*_`\"'[]#"
_SCORE = re.compile(r"(?P<score>[-+]?(?:\d+(?:\.\d+)?|\.\d+))(?:\s*(?:/|out of)\s*(?P<maximum>\d+(?:\.\d+)?))?")
_ANNOTATED_SCORE = re.compile(r"(?P<score>[^()]{1,40}) ?\((?P<annotation>[^()]{1,100})\)")
_SCORE_DESCRIPTION = re.compile(
    r"(?!not?\Z|na\Z)(?!.*\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|twenty|hundred|half|percent|out of"
    r"|scale|or|if|unless|maybe|example|draft|applicable)\b)[a-z ,-]+"
)
"""Words such as `very good`, which give no other number, scale or condition."""
_SENTENCE_START = re.compile(
    r"(?:\A|[\n.!])[\s*_]*(?:(?:so|therefore|overall),? )?(?:the|my) (?:(?:final|overall) )?\Z", re.IGNORECASE
)
_CODE_FENCE = re.compile(r"\A```\w*\n|```\Z")
_CLAUSE_START = re.compile(r"(?:\A|[\n.!{]|[\"'],)[\s*_#`-]*(?:(?:final|overall) )?\Z", re.IGNORECASE)
_CORRECTION = re.compile(r"\b(?:actually|wait|correction|on reflection|instead|rather|should be)\b", re.IGNORECASE)
_NEGATIONS = ("no", "false")
_EXPLANATION_SEPARATOR = re.compile(r"(?:[.:;]\**| [-\u2013\u2014]) +(?=[^\W\d])")


class InvalidVerdictError(Exception):
    """The judge's reply has no unambiguous verdict on the declared scale."""


class Verdict(NamedTuple):
    value: float | str | None
    """None if the criterion does not apply."""
    rationale: str


def get_verdict_field(judge: Judge) -> str:
    return "score" if judge.range else "label"


def parse_verdict(judge: Judge, reply: Any, judge_input: dict[str, Any], *, is_truncated: bool = False) -> Verdict:
    """Return the verdict in `reply`, which is text or an application's output. Raise `InvalidVerdictError`.

    Neither reasoning nor a verdict that is quoted from `judge_input` counts.
    """
    field = get_verdict_field(judge)
    if isinstance(reply, int | float):
        reply = as_text(reply)
    text = _CODE_FENCE.sub("", split_reasoning(reply).answer.strip()) if isinstance(reply, str) else None
    is_json_object = text is None or _is_json_object(text)
    if is_truncated and not is_json_object:  # "Score: 1" may be the start of "Score: 10", or a draft.
        raise InvalidVerdictError("The judge's reply was truncated before its verdict was complete")
    objects = extract_json_objects(reply, field, judge_input)
    raw_values = [fields[field] for fields in objects]
    if objects:
        rationale = str(next(filter(None, map(objects[-1].get, _RATIONALE_FIELDS)), ""))
        other_values = list(_iter_overall_values(judge, reply if text is None else text, objects))
        if text and not is_json_object:  # A malformed object or a sentence may contradict the valid objects.
            other_values += [*_iter_json_values(field, text), *_iter_stated_values(judge, text)]
        if other_values:
            quoted_values = _collect_quoted_values(field, judge_input)
            raw_values += [value for value in other_values if _normalize_value(value) not in quoted_values]
    else:
        rationale = text or ""
        raw_values = _find_text_verdicts(judge, rationale, judge_input)
    if not raw_values:
        raise InvalidVerdictError(f"The judge gave no {field}")
    values = {_parse_value(judge, raw_value) for raw_value in raw_values}
    if len(values) > 1:
        raise InvalidVerdictError("The judge gave conflicting verdicts")
    return Verdict(values.pop(), rationale)


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _find_text_verdicts(judge: Judge, text: str, judge_input: dict[str, Any]) -> list[str]:
    """Return the values of `Score: 4`, `<score>4</score>`, malformed JSON, or a first line that is only a value."""
    field = get_verdict_field(judge)
    if len(text) > _MAX_TEXT_REPLY_LENGTH:
        return []
    values = [*_iter_json_values(field, text), *_iter_tag_values(field, text)]
    for match in _iter_named_lines(field, text):
        if not _CLAUSE_START.search(text[max(match.start() - 40, 0) : match.start()]):
            return []  # Part of a sentence, or another quantity such as "Accuracy score: 4".
        # After a line break, "1. Accuracy" starts a numbered list.
        value = match["value"] if "\n" in match[0] else _remove_explanation(judge, match["value"])
        correction = _CORRECTION.search(text, match.end())
        if correction and _has_other_value(judge, text[correction.end() :], value):
            raise InvalidVerdictError("The judge gave conflicting verdicts")
        values.append(value)
    values = values or _find_sentence_verdicts(judge, text, judge_input)
    if values:
        quoted_values = _collect_quoted_values(field, judge_input)
        if any(_normalize_value(value) in quoted_values for value in values):
            return []
    first_line, _, other_lines = text.strip().partition("\n")
    # A number before a period may start a numbered list.
    bare_value = first_line if judge.range else _remove_explanation(judge, first_line)
    if _is_on_scale(judge, bare_value) and (values or not _has_other_value(judge, other_lines, bare_value)):
        values.append(bare_value)
    return values


def _find_sentence_verdicts(judge: Judge, text: str, judge_input: dict[str, Any]) -> list[str]:
    """Return the values of sentences such as `The score is 4.`, or none if any is qualified, revised or quoted."""
    pattern = rf"\b(?:{_FIELD_NAMES[get_verdict_field(judge)]}) is:? (?=(?P<value>.{{1,1000}}))"
    values = []
    for match in re.finditer(pattern, text, re.IGNORECASE):
        value = _remove_explanation(judge, match["value"])
        if (
            not _SENTENCE_START.search(text[max(match.start() - 40, 0) : match.start()])
            or _has_other_value(judge, text[match.end("value") :], value)
            or (match[0] + value).rstrip(". ").casefold() in as_text(judge_input).casefold()
        ):
            return []
        values.append(value)
    return values


def _iter_json_values(field: str, text: str) -> Iterator[str]:
    """Yield the values of `"FIELD": VALUE` pairs, with either kind of quote."""
    pattern = rf"""(["'])(?:{_FIELD_NAMES[field]})\1\s*+:\s*+(?:(["'])(.{{0,200}}?)\2|([^\s,}}]{{1,200}}))\s*+[,}}]"""
    for match in re.finditer(pattern, text, re.IGNORECASE):
        yield match[3] or match[4] or ""


def _iter_overall_values(judge: Judge, reply: Any, objects: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the on-scale values of keys such as `final_score`, beside which a nested `score` rates only a part."""
    key_pattern = rf"(?:overall|final)(?:[_ ]?(?:{_FIELD_NAMES[get_verdict_field(judge)]}))?"
    if not any(re.fullmatch(key_pattern, key) for fields in objects for key in fields):
        for value in re.findall(rf'"{key_pattern}"\s*+:\s*+"?([^",}}]{{1,200}})', as_text(reply), re.IGNORECASE):
            if _is_on_scale(judge, value):
                yield value


def _iter_stated_values(judge: Judge, text: str) -> Iterator[str]:
    """Yield the on-scale values of `Final score: 2` and `my score is 2`, but not of `Accuracy score: 2`."""
    names = _FIELD_NAMES[get_verdict_field(judge)]
    prefix = r"(?:^|[.!}]|\b(?:the|my|final|overall))[ *_#-]{0,9}"
    pattern = rf"{prefix}(?:{names})[* ]*+(?::|is\b|should be\b)[* ]*+(?=(.{{1,200}}))"
    for line in re.findall(pattern, text, re.IGNORECASE | re.MULTILINE):
        if _is_on_scale(judge, value := _EXPLANATION_SEPARATOR.split(line)[0]):
            yield value


def _iter_tag_values(field: str, text: str) -> Iterator[str]:
    for match in re.finditer(rf"<({_FIELD_NAMES[field]})>([^<]*+)</\1>", text, re.IGNORECASE):
        yield match[2]


def _iter_named_lines(field: str, text: str) -> Iterator[re.Match[str]]:
    """Yield a match for each `FIELD:`, whose group `value` is the rest of the line."""
    pattern = rf"\b(?:{_FIELD_NAMES[field]})[* ]*+[:=][*\s]*+(?=(?P<value>.{{1,1000}}))"
    return re.finditer(pattern, text, re.IGNORECASE)


def _collect_quoted_values(field: str, value: Any) -> set[str]:
    """Return the normalized verdicts in `value`, a part of the judge's input."""
    if isinstance(value, list):
        return set().union(*(_collect_quoted_values(field, item) for item in value))
    if isinstance(value, dict):
        own_values = {_normalize_value(item) for key, item in value.items() if key.casefold() == field}
        return own_values | _collect_quoted_values(field, list(value.values()))
    if not isinstance(value, str):
        return set()
    lines = (_EXPLANATION_SEPARATOR.split(match["value"])[0] for match in _iter_named_lines(field, value))
    return set(map(_normalize_value, [*_iter_json_values(field, value), *_iter_tag_values(field, value), *lines]))


def _remove_explanation(judge: Judge, line: str) -> str:
    """Return `4` for `4. It is right`, unless the explanation has another verdict or is a negation."""
    value, *explanation = _EXPLANATION_SEPARATOR.split(line, maxsplit=1)
    is_negated = _normalize_value("".join(explanation)) in _NEGATIONS
    if is_negated or _is_on_scale(judge, line) or _has_other_value(judge, "".join(explanation), value):
        return line
    return value


def _has_other_value(judge: Judge, text: str, value: str) -> bool:
    if judge.range:
        numbers = [match["score"] for match in _SCORE.finditer(text)]
        return any(number != _normalize_value(value) and _is_on_scale(judge, number) for number in numbers)
    other_labels = [
        label for label in (*(judge.labels or ()), NOT_APPLICABLE) if _normalize_value(label) != _normalize_value(value)
    ]
    return any(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text, re.IGNORECASE) for label in other_labels)


def _is_on_scale(judge: Judge, raw_value: str) -> bool:
    try:
        _parse_value(judge, raw_value)
    except InvalidVerdictError:
        return False
    return True


def _normalize_value(raw_value: Any) -> str:
    return as_text(raw_value).lstrip(_DECORATION).rstrip(_DECORATION + ".!").casefold()


def _parse_value(judge: Judge, raw_value: Any) -> float | str | None:
    if judge.range:
        return _parse_score(raw_value, *judge.range)
    labels = judge.labels or []
    if raw_value is not None and not isinstance(raw_value, dict | list):
        matches = [label for label in labels if label.casefold() == as_text(raw_value).strip().casefold()]
        if normalized_value := _normalize_value(raw_value):
            matches = matches or [label for label in labels if _normalize_value(label) == normalized_value]
        if len(matches) == 1:
            return matches[0]
        if not matches and normalized_value in _NOT_APPLICABLE_SPELLINGS:
            return None
    raise InvalidVerdictError("The judge's label is not one of the declared labels")


def _parse_score(raw_value: Any, low: float, high: float) -> float | None:
    """Never clamp or rescale: `4/5` is 4 only if `high` is 5."""
    if isinstance(raw_value, str):
        text = _normalize_value(raw_value)
        if text in (*_NOT_APPLICABLE_SPELLINGS, "null"):
            return None
        if annotated := _ANNOTATED_SCORE.fullmatch(text):
            score, annotation = annotated["score"].strip(_DECORATION), annotated["annotation"]
            if _SCORE_DESCRIPTION.fullmatch(annotation):
                text = score
            elif annotation.startswith("out of"):
                text = f"{score} {annotation}"
        match = _SCORE.fullmatch(text)
        if match and float(match["maximum"] or high) == high:
            raw_value = float(match["score"])
    if raw_value is None:
        return None
    if type(raw_value) in (int, float) and low <= raw_value <= high:
        return float(raw_value)
    raise InvalidVerdictError(f"The judge's score is not a number from {low:g} to {high:g}")
