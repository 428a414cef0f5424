"""Serializes the caller's Python functions, so that another process can run them.

The generated source is hashed into the Evaluator's version, so any change to it invalidates cached scores.
"""

import ast
import dis
import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rematch.config.python_code import read_code
from rematch.errors import RematchError
from rematch_contracts.models.evaluators import Code

_GENERATED_FILE = "_from_python.py"
_SECRET_NAME = re.compile("key|token|secret|password", re.IGNORECASE)
_MOVE_TO_MODULE_HINT = (
    "Move it to a module (in a notebook, start its cell with `%%writefile {}.py`) and import it from there."
)


class _SerializationError(Exception):
    """A function depends on a value that cannot be written as source code."""


def get_function_reference(function: Callable[..., Any]) -> str:
    """Return the `module:function` of a pipeline or a judge. Raises RematchError if it is not importable."""
    if import_path := _find_import_path(function):
        return ":".join(import_path)
    raise RematchError(
        f"{getattr(function, '__name__', 'The function')} cannot be a pipeline or a judge as it is: those run in a"
        " separate process, which cannot import from a notebook, the running script or another function. "
        + _MOVE_TO_MODULE_HINT.format("agent")
    )


def serialize_function(function: Callable[..., Any], metric_name: str, project: Path) -> Code:
    """Return a module with `function` and the current values of its dependencies, and no other notebook cell."""
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        name = "_metric"
    module = _ModuleBuilder()
    try:
        module.define(name, function)
        source = "\n".join(["from __future__ import annotations", *sorted(module.imports), *module.statements, ""])
        compile(source, _GENERATED_FILE, "exec")
    except (_SerializationError, SyntaxError, RecursionError) as error:
        hint = _MOVE_TO_MODULE_HINT.format("metrics")
        raise RematchError(f"The metric {metric_name} cannot be serialized: {error}. {hint}") from None
    for variable, value in os.environ.items():
        if _SECRET_NAME.search(variable) and len(value) >= 16 and value in source:
            raise RematchError(
                f"The metric {metric_name} uses the value of {variable}, which would be stored with its source. Read"
                f' os.environ["{variable}"] inside the function, and give the metric "env": ["{variable}"].'
            )
    return read_code(project, _GENERATED_FILE, name, source)


class _ModuleBuilder:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self._values: dict[str, Any] = {}

    def define(self, name: str, value: Any) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise _SerializationError(f"it uses two different objects named {name}")
            return
        self._values[name] = value
        if isinstance(value, ModuleType) and value.__name__ != "__main__":
            self.imports.add(f"import {value.__name__} as {name}")
        elif import_path := _find_import_path(value):
            self.imports.add(f"from {import_path[0]} import {import_path[1]} as {name}")
        elif isinstance(value, FunctionType):
            self._define_function(name, value)
        elif hasattr(value, "cache_parameters") and isinstance(value.__wrapped__, FunctionType):
            self._define_function(name, value.__wrapped__)
            self.statements.append(f"{name} = __import__('functools').lru_cache(**{value.cache_parameters()})({name})")
        else:
            self.statements.append(f"{name} = {self._to_expression(name, value)}")

    def _to_expression(self, name: str, value: Any) -> str:
        """Return source code that evaluates to `value`. `name` is the variable that refers to it."""
        value_type = type(value)
        if value_type in (str, bytes, int, bool, range, type(None)):
            return repr(value)
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
        if value_type in (list, tuple, set, frozenset):
            items = [self._to_expression(name, item) for item in value]
            if value_type in (set, frozenset):
                items.sort()
            return f"{value_type.__name__}([{', '.join(items)}])"
        if value_type is dict:
            pairs = (": ".join(self._to_expression(name, part) for part in pair) for pair in value.items())
            return f"{{{', '.join(pairs)}}}"
        if value_type is re.Pattern:
            return f"__import__('re').compile({value.pattern!r}, {value.flags})"
        if isinstance(value, PurePath):
            return f"__import__('pathlib').Path({str(value)!r})"
        if isinstance(value, FunctionType) or _find_import_path(value):
            alias = f"_{name}_{len(self._values)}"
            self.define(alias, value)
            return alias
        for module in sorted(sys.modules.keys() - {"__main__", "__mp_main__"}):  # As after `from models import scorer`.
            if getattr(sys.modules[module], "__dict__", {}).get(name) is value and _is_importable(module):
                self.imports.add(f"from {module} import {name} as _{name}")
                return f"_{name}"
        description = "is a class" if isinstance(value, type) else f"holds a {value_type.__name__}"
        raise _SerializationError(f"{name} {description}, and only functions, imports and plain data can be copied")

    def _define_function(self, name: str, function: FunctionType) -> None:
        """Decorators and defaults have been evaluated already, so their values replace their source."""
        node, code = _find_function_node(function.__code__), function.__code__

        def to_default_node(value: Any) -> ast.expr:
            return ast.parse(self._to_expression(f"{name}_default", value), mode="eval").body

        keyword_defaults = function.__kwdefaults__ or {}
        node.args.defaults = [to_default_node(value) for value in function.__defaults__ or ()]
        node.args.kw_defaults = [
            to_default_node(keyword_defaults[argument.arg]) if argument.arg in keyword_defaults else None
            for argument in node.args.kwonlyargs
        ]
        if isinstance(node, ast.Lambda):
            self.statements.append(f"{name} = {ast.unparse(node)}")
        else:
            node.name, node.decorator_list = name, []
            self.statements.append(ast.unparse(node))
        instructions = list(_iter_instructions(code))
        global_names = {
            instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        }
        dependencies = {variable: value for variable, value in function.__globals__.items() if variable in global_names}
        dependencies |= zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True)
        for variable, value in sorted(dependencies.items()):
            self.define(variable, value)
            if isinstance(value, ModuleType):
                self._import_submodules(
                    value.__name__,
                    {instruction.argval for instruction in instructions if instruction.opcode in dis.hasname},
                )

    def _import_submodules(self, package: str, attributes: set[str]) -> None:
        """Import the submodules in `attributes`: after `import urllib.parse`, the only global is `urllib`."""
        for module in {f"{package}.{attribute}" for attribute in attributes} & sys.modules.keys():
            self.imports.add(f"import {module} as _submodule")
            self._import_submodules(module, attributes)


def _is_importable(module: str) -> bool:
    return module != "__main__" and getattr(sys.modules.get(module), "__spec__", None) is not None


def _find_import_path(value: Any) -> tuple[str, str] | None:
    """Return the module and the name by which a function or a class can be imported, or None."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if isinstance(module, str) and isinstance(name, str) and _is_importable(module):
        return (module, name) if getattr(sys.modules[module], name, None) is value else None
    return None


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _find_function_node(code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda:
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
    except OSError:
        raise _SerializationError(f"Python has not kept the source of {code.co_name}") from None
    matches = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]
    if not matches:
        raise _SerializationError(f"the file of {code.co_name} has changed")
    if len(matches) > 1:
        raise _SerializationError("several lambdas share its line")
    return matches[0]
