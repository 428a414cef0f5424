"""The worker process that runs code Evaluators. It may run in the user's own interpreter: standard library only.

The first line of input describes the code. Each further line is `FILE<tab>FUNCTION<tab>{options}<tab>{arguments}`,
and is answered with `{"value": ...}` or `{"error": "..."}`.
"""

import contextlib
import importlib
import importlib.util
import json
import linecache
import os
import resource
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rematch_runtime.sandbox import rematch_redaction
else:  # The user's interpreter may not have this package.
    sys.path.append(str(Path(__file__).parent))
    import rematch_redaction

    sys.path.pop()

_MAX_ERROR_LENGTH = 8000
_MAX_RESPONSE_BYTES = 32 * 2**20


class SourceImporter:
    """Imports the registered source and not the files on disk, which may have been edited since."""

    def __init__(self, project: Path, files: dict[str, str]) -> None:
        self.project = project
        self.files = {os.path.normpath(project / name): source for name, source in files.items()}

    def _build_spec(self, name: str, file: str, search_locations: list[str] | None = None) -> ModuleSpec | None:
        loader: Any = self  # Not derived from `importlib.abc.Loader`, which takes longer to import than all else here.
        return importlib.util.spec_from_file_location(
            name, file, loader=loader, submodule_search_locations=search_locations
        )

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for directory in sys.path if path is None else path:
            module_path = Path(directory, name.rpartition(".")[2]).absolute()
            for file, search_locations in (
                (f"{module_path}/__init__.py", [str(module_path)]),
                (f"{module_path}.py", None),
            ):
                if file in self.files:
                    return self._build_spec(name, file, search_locations)
            if any(file.startswith(f"{module_path}/") for file in self.files) and not module_path.exists():
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [str(module_path)]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Return None, which selects the default module creation."""

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__file__)
        source = self.files[file]
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), module.__dict__)

    def load(self, file: str) -> ModuleType:
        """Import `file` as a module of its package, if it has one, so that relative imports work."""
        path = Path(os.path.normpath(self.project / file))
        names, root = [path.stem], path.parent
        while str(root / "__init__.py") in self.files and root != root.parent:
            names.insert(0, root.name)
            root = root.parent
        if str(root) not in sys.path:
            sys.path.insert(0, str(root))
        name = ".".join(names)
        if len(names) > 1:
            importlib.import_module(name.rpartition(".")[0])
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        spec = self._build_spec(name, str(path))
        assert spec
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(name, module)
        try:
            self.exec_module(module)
        except BaseException:
            if sys.modules.get(name) is module:
                del sys.modules[name]
            raise
        return module


def _build_conversation(data: dict[str, Any]) -> SimpleNamespace:
    turns = [
        SimpleNamespace(
            request=turn["request"],
            reply=turn.get("reply"),
            duration=turn.get("duration"),
            tool_calls=[
                SimpleNamespace(**{"id": None, "arguments": None, "result": None, **call})
                for call in turn.get("tool_calls", ())
            ],
            documents=[
                SimpleNamespace(**{"id": None, "content": "", "score": None, "metadata": {}, **document})
                for document in turn.get("documents", ())
            ],
        )
        for turn in data["turns"]
    ]
    answer = next((turn.reply for turn in reversed(turns) if turn.reply is not None), "")
    return SimpleNamespace(
        turns=turns,
        answer=answer,
        tool_calls=[call for turn in turns for call in turn.tool_calls],
        documents=[document for turn in turns for document in turn.documents],
        diverged=data.get("ending") == "diverged",
        capped=data.get("ending") == "capped",
        cut_off=bool(data.get("cut_off")),
        unplayed_turns=data.get("unplayed_turns", 0),
    )


def _build_case(data: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**{"expected": None, "metadata": {}, "inputs": {}, **data})


_ARGUMENT_BUILDERS: dict[str, Callable[[Any], Any]] = {"conversation": _build_conversation, "case": _build_case}


def _convert_to_json(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy and torch
        return value.tolist()
    if hasattr(value, "__float__"):  # Decimal and Fraction
        return float(value)
    raise TypeError(f"the function returned a {type(value).__name__}, which is not a JSON value")


_encode_json = json.JSONEncoder(default=_convert_to_json, ensure_ascii=False).encode
_decode_json = json.JSONDecoder().raw_decode  # Skips the encoding detection and whitespace scans of `json.loads`.


def _encode_error(error: BaseException) -> bytes:
    report = traceback.TracebackException.from_exception(error)
    internal_files = (__file__, json.encoder.__file__)
    report.stack[:] = [frame for frame in report.stack if frame.filename not in internal_files]
    text = rematch_redaction.get_process_redactor().redact_error("".join(report.format()))
    return _encode_json({"error": text.strip()[-_MAX_ERROR_LENGTH:]}).encode(errors="replace")


class EvaluatorWorker:
    """Loads Evaluators' modules and calls their functions. A module's import error is the response to its calls."""

    def __init__(self, project: Path, files: dict[str, str]) -> None:
        self._importer = SourceImporter(project, files)
        self._modules: dict[str, ModuleType | bytes] = {}
        self._runner: Any = None
        sys.meta_path.insert(0, self._importer)

    def load(self, file: str) -> None:
        try:
            self._modules[file] = self._importer.load(file)
        except BaseException as error:
            self._modules[file] = _encode_error(error)

    def handle_request(self, line: bytes) -> bytes:
        file, function, options, arguments = line.split(b"\t", 3)
        if isinstance(module := self._modules[file.decode()], bytes):
            return module
        try:
            positional = [
                _ARGUMENT_BUILDERS[name](value) if name in _ARGUMENT_BUILDERS else value
                for name, value in _decode_json(arguments.decode())[0].items()
            ]
            keywords = {} if options == b"{}" else json.loads(options)
            value = getattr(module, function.decode())(*positional, **keywords)
            if isinstance(value, Coroutine):
                value = self._run_coroutine(value)
            text = _encode_json({"value": value})
            if not isinstance(value, int | float | None):
                text = rematch_redaction.get_process_redactor().redact_output(text)
            response = text.encode(errors="replace")
            if len(response) > _MAX_RESPONSE_BYTES:
                raise ValueError(f"the function returned more than {_MAX_RESPONSE_BYTES // 2**20} MiB")
            return response
        except BaseException as error:
            return _encode_error(error)

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio  # Slow to import, and most code is not async.

        if self._runner is None:
            self._runner = asyncio.Runner()
        return self._runner.run(coroutine)


def _watch_parent(parent_pid: int) -> None:
    """Exit when the parent does, so that an infinite loop does not outlive a killed service."""
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    # Users' code may use stdin and stdout, so the protocol uses duplicates of them.
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_fd = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_fd, descriptor)
    threading.Thread(target=_watch_parent, args=(os.getppid(),), daemon=True).start()
    setup = json.loads(requests.readline())
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_DATA, (setup["memory"], setup["memory"]))
    project = Path(setup["project"])
    roots = [os.path.normpath(project / root) for root in (".", *setup["roots"])]
    sys.path[:0] = [directory for directory in (*roots, str(Path.cwd()), *setup["path"]) if directory not in sys.path]
    worker = EvaluatorWorker(project, setup["files"])
    for file in setup["load"]:
        worker.load(file)
    responses.write(b"{}\n")
    responses.flush()
    for line in requests:
        responses.write(worker.handle_request(line) + b"\n")
        responses.flush()


if __name__ == "__main__":
    main()
