"""Gates: users' limits on how a Metric may change."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from rematch_contracts.base import OTHER, TEXT, TEXT_OR_OTHER, Model, Name
from rematch_contracts.models.evaluators import matches_metric_name

Verdict = Literal["pass", "fail", "inconclusive"]
VERDICTS_WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")
DEFAULT_MIN_PAIRED = 0.95
Margin = Annotated[
    Annotated[str, Field(pattern=r"^\d{1,6}(\.\d{1,6})? ?%$"), TEXT]
    | Annotated[float, Field(ge=0, strict=True), OTHER],
    TEXT_OR_OTHER,
]


class Gate(Model):
    """Has exactly one of `max_drop`, `max_rise` and `never`."""

    metric: Annotated[str, Field(min_length=1, max_length=410)]
    """A Metric's full name, such as `correct` or `retrieval · recall`, or a built-in's key, such as `cost`."""
    label: Name | None = None
    """Gate the share of this label, from 0 to 1."""
    tag: Name | None = None
    """Only the test cases with this tag."""
    max_drop: Margin | None = None
    """In the Metric's unit, or as a percentage of the Baseline's value, such as `10%`."""
    max_rise: Margin | None = None
    """In the same units as `max_drop`."""
    never: StrictBool | float | Name | None = None
    """A label or value that no conversation of the Candidate may get. With `label`, it is `true`."""
    min_paired: float = Field(default=DEFAULT_MIN_PAIRED, gt=0, le=1)
    """The share of the test cases that apply to the Baseline which must be scored on both sides, or for `never` on the
    Candidate. A lower one also leaves out those not applicable to the Candidate alone, which otherwise count as
    missing results of a margin."""

    @model_validator(mode="after")
    def _validate_rule(self) -> Self:
        if sum(rule is not None for rule in (self.max_drop, self.max_rise, self.never)) != 1:
            raise ValueError("needs one of max_drop, max_rise and never")
        if self.label is not None and self.never is not None and self.never is not True:
            raise ValueError("never should be true when label is set")
        if self.label is not None and isinstance(self.margin, float) and self.margin >= 1:
            raise ValueError("the margin of a label is a share and should be less than 1: write 0.02 for 2 points")
        return self

    @property
    def margin(self) -> float | str | None:
        return self.max_rise if self.max_drop is None else self.max_drop

    @property
    def named_label(self) -> str | None:
        return self.never if isinstance(self.never, str) else self.label

    def matches_metric(self, evaluator: str, metric_key: str) -> bool:
        return matches_metric_name(self.metric, evaluator, metric_key)

    def __str__(self) -> str:
        subject = self.metric
        if self.label is not None:
            subject += f" ({self.label})"
        if self.tag is not None:
            subject += f" on {self.tag}"
        return f"{subject}: {self._format_rule()}"

    def _format_rule(self) -> str:
        if self.never is None:
            direction = "rise" if self.max_drop is None else "drop"
            margin = self.margin if isinstance(self.margin, str) else f"{self.margin:g}"
            return f"{direction} of at most {margin}"
        if self.label is not None:
            return "never"
        if isinstance(self.never, bool):
            return f"never {str(self.never).lower()}"
        return f"never {self.never:g}" if isinstance(self.never, float) else f"never {self.never}"


def combine_verdicts(verdicts: list[Verdict]) -> Verdict | None:
    """Return the worst of `verdicts`, or None if it is empty."""
    return min(verdicts, key=VERDICTS_WORST_FIRST.index, default=None)


def get_next_analysis_size(analyzed_count: int) -> int:
    """Return the test case count of the next interim analysis. A fixed schedule makes an early stop reproducible."""
    return analyzed_count + max(16, analyzed_count // 16)
