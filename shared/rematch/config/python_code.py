"""Collects the source of a referenced Python file, and of the project files that it imports."""

import ast
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rematch_contracts.base import compute_fingerprint
from rematch_contracts.models.evaluators import Code
from rematch_importers.errors import InvalidFileError
from rematch_runtime.sandbox.rematch_redaction import find_provider_key


def read_code(project: Path, file: str, function: str, source: str | None = None) -> Code:
    """Collect the code without running it, with paths relative to `project`. With `source`, `file` need not exist."""
    entry_file = Path(os.path.normpath(project.absolute() / file))
    _check_function_exists(entry_file, _parse_file(entry_file, source)[1], function)
    sources, roots = _collect_imported_sources(project, entry_file, source)
    for path, text in sources.items():
        _check_has_no_key(path, text)

    def to_relative(path: Path) -> str:
        return Path(os.path.relpath(path, project)).as_posix()

    return Code(
        file=to_relative(entry_file),
        function=function,
        files={to_relative(path): sources[path] for path in sorted(sources)},
        roots=sorted({to_relative(root) for root in roots} - {"."}),
    )


def compute_source_fingerprint(project: Path, reference: str) -> str | None:
    """Return a hash of the project files that `module:function` imports, or None for an installed module."""
    module = reference.partition(":")[0]
    parts = module.removesuffix(".py").replace("/", ".").split(".")
    files = _find_module_files(project, parts)
    if not files:
        return None
    sources, _ = _collect_imported_sources(project, files[-1])
    return compute_fingerprint(sorted(sources.values()))


class FunctionSources(NamedTuple):
    entry_file: Path
    files: list[Path]
    """`entry_file`, and the project files that it imports."""
    roots: list[Path]
    """The directories that contain their top-level modules."""


def find_function_sources(project: Path, reference: str) -> FunctionSources | None:
    """Locate `module:function` or `file.py:function`. Returns None for an installed module."""
    module = reference.partition(":")[0]
    if module.endswith(".py"):
        file = (project / module).resolve()
        files = [file] if file.is_file() else []
    else:
        files = _find_module_files(project, module.split("."))
    if not files:
        return None
    sources, roots = _collect_imported_sources(project, files[-1])
    return FunctionSources(files[-1], list(sources), sorted(roots))


def _find_module_files(project: Path, parts: list[str]) -> list[Path]:
    root = _find_import_root(parts, [project])
    return list(_iter_module_files(root, parts)) if root else []


def _collect_imported_sources(
    project: Path, entry_file: Path, source: str | None = None
) -> tuple[dict[Path, str], set[Path]]:
    """Return the source of each project file that `entry_file` imports transitively, and their import roots."""
    sources: dict[Path, str] = {}
    roots: set[Path] = set()
    package_files = list(_iter_enclosing_packages(entry_file))
    pending = [entry_file, *package_files]
    entry_root = package_files[-1].parent.parent if package_files else entry_file.parent
    while pending:
        if (path := pending.pop()) in sources:
            continue
        sources[path], tree = _parse_file(path, source if path == entry_file else None)
        for level, parts in _iter_imports(tree):
            root = (
                path.parents[min(level, len(path.parents)) - 1]
                if level
                else _find_import_root(parts, [entry_root, project])
            )
            if root and (module_files := list(_iter_module_files(root, parts))):
                pending += module_files
                if level == 0:
                    roots.add(root)
    return sources, roots


def _parse_file(path: Path, source: str | None) -> tuple[str, ast.Module]:
    try:
        source = importlib.util.decode_source(path.read_bytes()) if source is None else source
        return source, ast.parse(source)
    except OSError as error:
        raise InvalidFileError(path, error.strerror or str(error)) from None
    except SyntaxError as error:
        raise InvalidFileError(path, error.msg, error.lineno) from None
    except ValueError as error:
        raise InvalidFileError(path, f"is not Python source: {error}") from None


def _check_has_no_key(path: Path, source: str) -> None:
    if match := find_provider_key(source):
        raise InvalidFileError(
            path,
            "contains an API key, which would be stored and exported with the Evaluator's source."
            " Read it from os.environ, and list that variable in the metric's `env`",
            source.count("\n", 0, match.start()) + 1,
        )


def _check_function_exists(path: Path, tree: ast.Module, function: str) -> None:
    nodes = list(ast.walk(tree))
    functions = [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    assigned_names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    imported_names = [node.asname or node.name for node in nodes if isinstance(node, ast.alias)]
    if not {function, "*"} & {*functions, *assigned_names, *imported_names}:
        raise InvalidFileError(path, f"has no function {function!r}. It has: {', '.join(functions) or 'none'}")


def _iter_enclosing_packages(path: Path) -> Iterator[Path]:
    for directory in path.parents:
        if not (directory / "__init__.py").is_file():
            return
        yield directory / "__init__.py"


def _iter_imports(tree: ast.Module) -> Iterator[tuple[int, list[str]]]:
    """Yield the relative level and the dotted name's parts of each import."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, alias.name]) for alias in node.names)


def _find_import_root(parts: list[str], directories: list[Path]) -> Path | None:
    """Return the directory that contains the top-level module `parts[0]`, or None if it is installed or missing."""
    if (module := parts[0]) in sys.stdlib_module_names:
        return None
    for directory in [*directories, Path.cwd()]:
        if any(_iter_module_files(directory, parts)):
            return directory.absolute()
    with suppress(ImportError, ValueError):  # On PYTHONPATH, or installed as editable.
        spec = importlib.util.find_spec(module)
        if spec and (spec.has_location or spec.submodule_search_locations):
            location = next(iter(spec.submodule_search_locations or ()), str(spec.origin))
            root = Path(location).parent
            installation_directories = [
                *site.getsitepackages(),
                site.getusersitepackages(),
                sysconfig.get_path("stdlib"),
            ]
            return None if any(root.is_relative_to(directory) for directory in installation_directories) else root
    return None


def _iter_module_files(root: Path, parts: list[str]) -> Iterator[Path]:
    for length in range(1, len(parts) + 1):
        module_path = root.joinpath(*parts[:length])
        yield from (file for file in (module_path / "__init__.py", Path(f"{module_path}.py")) if file.is_file())
