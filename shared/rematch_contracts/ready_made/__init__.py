"""Ready-made Evaluators: each public module here is one, under the module's name.

A judge has `PROMPT`, and `LABELS` or `RANGE`. Code has `evaluate(conversation, case, *, ...)`, whose keyword-only
parameters are its options, and may have `validate_options(options)`, which raises ValueError for options that cannot
work. Its numbers go from 0 to 1, unless it has `RANGE`.
A module with `SCORE_INCOMPLETE = True` scores diverged conversations by default.

The source of a code module is stored in each definition, and is all that a worker process receives. The modules that it
imports from this project are therefore inlined, and must be self-contained too. After editing either, add the new
source to `ready_made_versions`, which pins the Evaluator's version.
"""

import importlib
import inspect
import json
import pkgutil
import re
from functools import cache
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rematch_contracts.models.endpoint_config import EndpointConfig, OptionalEndpointConfig
from rematch_contracts.models.evaluators import Code, EvaluatorDefinition, Judge
from rematch_contracts.models.ready_made_versions import VERSIONS_BY_CONCURRENCY_KEY

_FILE_PREFIX = "ready_made_"
"""Prevents a file such as regex.py from shadowing an installed package. It is hashed into versions."""
_DEFAULT_RANGE = (0.0, 1.0)
_PROJECT_IMPORT = re.compile(r"^from (rematch_contracts[\w.]+) import (?:\([^)]*\)|.*)$", re.MULTILINE)


def list_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))


def build_definition(use: str, options: dict[str, Any], endpoint_config: EndpointConfig | None) -> EvaluatorDefinition:
    """Return the definition of the Evaluator named `use`. Raises ValueError for arguments that can never work."""
    if use not in list_names():
        raise ValueError(f"there is no ready-made Evaluator {use!r:.60}: use one of {', '.join(list_names())}")
    module = _import_module(use)
    if hasattr(module, "PROMPT"):
        return EvaluatorDefinition(judge=_build_judge(use, module, options, endpoint_config))
    if endpoint_config:
        raise ValueError(f"{use} is code and calls no model: remove {endpoint_config.provider}")
    return EvaluatorDefinition(
        code=_load_code(use).model_copy(update={"options": _normalize_options(use, module, options)}),
        score_incomplete=getattr(module, "SCORE_INCOMPLETE", False),
    )


def _import_module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


@cache
def _load_code(use: str) -> Code:
    file = f"{_FILE_PREFIX}{use}.py"
    return Code(file=file, function="evaluate", files={file: _inline_imports(_import_module(use), set())})


def _inline_imports(module: ModuleType, inlined_names: set[str]) -> str:
    """Return the source of `module`, with each import from this project replaced by that module's source, once."""

    def replace_import(match: re.Match[str]) -> str:
        if match[1] in inlined_names:
            return ""
        inlined_names.add(match[1])
        return _inline_imports(importlib.import_module(match[1]), inlined_names)

    return _PROJECT_IMPORT.sub(replace_import, inspect.getsource(module))


def get_range(concurrency_key: str) -> tuple[float, float] | None:
    """Return the range of the ready-made code with `concurrency_key`, which options do not affect, else None."""
    for file, versions in VERSIONS_BY_CONCURRENCY_KEY.items():
        if concurrency_key in versions:
            module = _import_module(file.removeprefix(_FILE_PREFIX).removesuffix(".py"))
            return getattr(module, "RANGE", _DEFAULT_RANGE)
    return None


def is_ready_made(code: Code) -> bool:
    """Return True if `code` is the source of this or an earlier release, whatever its options."""
    versions = VERSIONS_BY_CONCURRENCY_KEY.get(code.file)
    if not versions or code.function != "evaluate":
        return False
    return EvaluatorDefinition(code=code).compute_concurrency_key() in versions


def _build_judge(
    use: str, module: ModuleType, options: dict[str, Any], endpoint_config: EndpointConfig | None
) -> Judge:
    if options:
        raise ValueError(
            f"{use} has no option {next(iter(options))!r:.60}: remove it, or define a judge with a custom prompt"
        )
    if not endpoint_config:
        raise ValueError(
            f"{use} is a judge and needs a model: add one of {', '.join(OptionalEndpointConfig.model_fields)},"
            " as in openai: {base_url: ..., model: ...}"
        )
    labels, value_range = getattr(module, "LABELS", None), getattr(module, "RANGE", None)
    return Judge(prompt=module.PROMPT, labels=labels, range=value_range, **endpoint_config.to_provider_kwargs())


def _normalize_options(use: str, module: ModuleType, options: dict[str, Any]) -> dict[str, Any]:
    """Validate `options` and return them without defaults, so that an explicit default creates no new version."""
    parameters = inspect.signature(module.evaluate).parameters.values()
    option_parameters = {
        parameter.name: parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
    }
    for name, value in options.items():
        if name not in option_parameters:
            hint = f"its options are {', '.join(option_parameters)}" if option_parameters else "remove it"
            raise ValueError(f"{use} has no option {name!r:.60}: {hint}")
        _validate_option_type(f"the option {name} of {use}", option_parameters[name].annotation, value)
    for name, parameter in option_parameters.items():
        if parameter.default is parameter.empty and name not in options:
            raise ValueError(f"{use} needs the option {name}: add it beside use")
    if hasattr(module, "validate_options"):
        try:
            module.validate_options(
                {name: options.get(name, parameter.default) for name, parameter in option_parameters.items()}
            )
        except ValueError as error:
            raise ValueError(f"{use}: {error}") from None
    return {name: value for name, value in options.items() if value != option_parameters[name].default}


def _validate_option_type(subject: str, annotation: Any, value: Any) -> None:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        raise ValueError(f"{subject} should be plain JSON: put dates in quotes, and use finite numbers") from None
    try:
        TypeAdapter(annotation).validate_python(value, strict=True)
    except ValidationError as error:
        expected_types = dict.fromkeys(detail["msg"].removeprefix("Input should be ") for detail in error.errors())
        raise ValueError(f"{subject} should be {' or '.join(expected_types)}") from None
