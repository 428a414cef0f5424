"""Commands on Evaluators and Metric Groups."""

from typing import Any, Self

from pydantic import Field, model_validator

from rematch_contracts.base import Description, Name
from rematch_contracts.commands.base import NameOrVersion, ProjectCommand
from rematch_contracts.models.endpoint_config import OptionalEndpointConfig
from rematch_contracts.models.evaluators import Code, CodeScale, EvaluationScope, EvaluatorDefinition, Judge
from rematch_contracts.models.judge_context import validate_variables


class RegisterEvaluator(ProjectCommand, CodeScale, OptionalEndpointConfig):
    """Registers an Evaluator with `code`, `judge`, or `use` for a ready-made one. A ready-made judge needs a model."""

    name: Name
    description: Description = ""
    code: Code | None = None
    judge: Judge | None = None
    use: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    per: EvaluationScope = "conversation"
    depends_on: Name | None = None
    """An identifier for any other input that affects its scores. A different value creates a new version."""
    score_incomplete: bool | None = None
    """Scores diverged conversations, which are otherwise missing results. By default true only for `tool_calls`."""

    def build_definition(self) -> EvaluatorDefinition:
        settings: dict[str, Any] = {"per": self.per, "depends_on": self.depends_on}
        if self.score_incomplete is not None:
            settings["score_incomplete"] = self.score_incomplete
        if self.use is None:
            return EvaluatorDefinition(
                code=self.code, judge=self.judge, labels=self.labels, range=self.range, **settings
            )
        from rematch_contracts import ready_made  # Few commands need it, and every client imports this module.

        definition = ready_made.build_definition(self.use, self.options, self.get_endpoint_config())
        return definition.model_copy(update=settings)

    @model_validator(mode="after")
    def _validate_definition(self) -> Self:
        if [self.code, self.judge, self.use].count(None) != 2:
            raise ValueError("needs one of code, judge and use")
        self.check_scale(has_code=self.code is not None)
        if self.use is None and (self.list_providers() or self.options):
            misplaced_field = next(iter(self.list_providers()), "options")
            raise ValueError(f"{misplaced_field} belongs under judge or code, or beside use")
        if self.judge:  # Not validated by `Judge`, since stored definitions must load.
            validate_variables(self.judge.prompt)
        self.build_definition()
        return self


class SaveMetricGroup(ProjectCommand):
    """Saves Evaluators as a Metric Group."""

    name: Name
    description: Description = ""
    evaluators: list[NameOrVersion] = Field(max_length=100)
