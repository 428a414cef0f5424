"""Runs code Evaluators, and validates their return values."""

from typing import Any

from rematch_contracts.models.evaluators import MAX_METRIC_KEYS, MAX_SCORE_MAGNITUDE, CodeScale, EvaluatorDefinition
from rematch_contracts.work import Score, ScoreDetails
from rematch_runtime.sandbox.evaluator_pool import EvaluatorPool
from rematch_scoring.evaluators.results import EvaluationResult

MAX_LABEL_LENGTH = 200
_BOOL_SCORES = [Score(values={"value": value}, bool_keys=["value"]) for value in (0, 1)]
"""Shared instances of the most frequent scores, indexed by the returned bool."""
_UNDECLARED_SCALE = CodeScale()


async def run_evaluators(
    pool: EvaluatorPool, definitions: list[EvaluatorDefinition], transcript: bytes, case: bytes
) -> list[EvaluationResult]:
    functions = [definition.code for definition in definitions if definition.code]
    outcomes = await pool.call(functions, b'{"conversation":%b,"case":%b}' % (transcript, case))
    return [
        _build_error_result(outcome) if "error" in outcome else parse_return_value(outcome["value"], definition)
        for outcome, definition in zip(outcomes, definitions, strict=True)
    ]


def _build_error_result(outcome: dict[str, Any]) -> EvaluationResult:
    return Score(error="temporary" if outcome.get("killed") else "code"), ScoreDetails(error=outcome["error"])


def parse_return_value(return_value: Any, scale: CodeScale = _UNDECLARED_SCALE) -> EvaluationResult:
    """Accept a value, a (value, rationale) pair, or a dict of either by metric key."""
    if isinstance(return_value, bool) and not (scale.range or scale.labels):
        return _BOOL_SCORES[return_value], None
    values_by_key = return_value if isinstance(return_value, dict) else {"value": return_value}
    if len(values_by_key) > MAX_METRIC_KEYS or not all(
        0 < len(metric_key) <= MAX_LABEL_LENGTH for metric_key in values_by_key
    ):
        error = f"an Evaluator may return up to {MAX_METRIC_KEYS} keys of 1 to {MAX_LABEL_LENGTH} characters"
        return Score(error="code"), ScoreDetails(error=error)
    values: dict[str, float | str] = {}
    rationales: dict[str, str] = {}
    errors: dict[str, str] = {}
    bool_keys = []
    for metric_key, value in values_by_key.items():
        if isinstance(value, list) and len(value) == 2 and isinstance(value[1], str):
            value, rationales[metric_key] = value
        if _is_valid_value(value):
            if expected := _find_violated_declaration(value, scale, is_keyed=metric_key != "value"):
                errors[metric_key] = f"{metric_key} is {value!r:.60}, but the Metric declares {expected}"
                continue
            values[metric_key] = value if isinstance(value, str) else float(value)
            if isinstance(value, bool):
                bool_keys.append(metric_key)
        elif value is not None:
            errors[metric_key] = (
                f"{metric_key} is {value!r:.60}, but a result is a finite number, a bool,"
                f" a label of up to {MAX_LABEL_LENGTH} characters, or None"
            )
    details = None
    if rationales or errors:
        details = ScoreDetails(rationales=rationales, error="\n".join(errors.values()) or None)
    return Score(values=values, invalid=list(errors) or None, bool_keys=bool_keys), details


def _find_violated_declaration(value: float | str, scale: CodeScale, *, is_keyed: bool) -> str | None:
    """Describe what `value` violates. If `is_keyed`, `labels` applies only to strings, and `range` only to numbers."""
    if scale.labels and value not in scale.labels and (isinstance(value, str) or not is_keyed):
        return f"the labels {', '.join(map(repr, scale.labels))}"
    if scale.range:
        low, high = scale.range
        tolerance = 1e-6 * (high - low)  # A cosine similarity in single precision can come out as 1.0000001.
        is_allowed = is_keyed if isinstance(value, str) else low - tolerance <= value <= high + tolerance
        if not is_allowed:
            return f"the range {low:g} to {high:g}"
    return None


def _is_valid_value(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= MAX_LABEL_LENGTH
    # NaN fails every comparison.
    return isinstance(value, int | float) and abs(value) < MAX_SCORE_MAGNITUDE
