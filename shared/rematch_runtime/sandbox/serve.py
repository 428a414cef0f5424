"""Serves a user's function over HTTP. It may run in the user's own interpreter: standard library only.

`serve.py MODULE:FUNCTION HOST PORT [--child]`, with the key in `REMATCH_SERVE_KEY`. It prints its address as JSON.
With `REMATCH_SERVE_FD`, it accepts from that inherited Unix socket instead.
"""

import asyncio
import builtins
import dataclasses
import hmac
import importlib
import inspect
import json
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from functools import reduce, wraps
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rematch_runtime.sandbox import rematch_redaction, rematch_stalls
else:  # The user's interpreter may not have this package.
    sys.path.append(str(Path(__file__).parent))
    import rematch_redaction
    import rematch_stalls

    sys.path.pop()

_MAX_REQUEST_BYTES = 64 * 2**20
_QUERY_ALIASES = ("question", "prompt", "text", "message", "request", "input")


class SignatureMismatchError(Exception):
    """The function's parameters do not match the request."""


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float
    stall_seconds: float
    """The part of `seconds` in which the process waited for a CPU."""

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(self.seconds + other.seconds, self.stall_seconds + other.stall_seconds)

    def __sub__(self, other: "Timing") -> "Timing":
        return Timing(self.seconds - other.seconds, self.stall_seconds - other.stall_seconds)


class Response(NamedTuple):
    status: int
    text: str
    timing: "Timing | None" = None


def load_function(reference: str) -> Callable[..., Any]:
    module, _, name = reference.partition(":")
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(os.environ.get("REMATCH_PROJECT", "."), module).resolve().parent))
        module = Path(module).stem
    function: Any = reduce(getattr, name.split("."), importlib.import_module(module))
    if not callable(function):
        raise TypeError(f"{reference} is not a function")
    return function  # type: ignore[no-any-return]


def bind_arguments(function: Callable[..., Any], request: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and keyword arguments. Parameters bind by name; an unknown first one gets the messages."""
    inputs = request.get("inputs", {})
    available = dict.fromkeys(_QUERY_ALIASES, request.get("query")) | request | inputs
    parameters = list(inspect.signature(function).parameters.values())
    keywords: dict[str, Any] = {}
    positional, bound_names = [], set()
    for parameter in parameters:
        name = parameter.name
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords |= {key: value for key, value in inputs.items() if key not in bound_names}
            bound_names.add("inputs")
            continue
        is_required = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
        if name not in available and parameter is parameters[0] and is_required:
            name = "query" if parameter.annotation in (str, "str") else "messages"
        # An optional `prompt` or `text` after the first parameter is a setting, and keeps its default.
        keeps_default = name in _QUERY_ALIASES and not (is_required or name in inputs or parameter is parameters[0])
        if name in available and not keeps_default:
            bound_names.add(name)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(available[name])
            else:
                keywords[parameter.name] = available[name]
        elif is_required:
            raise SignatureMismatchError(
                f"the parameter {name} has no value: add it to the inputs, or give it a default"
            )
    if "inputs" not in bound_names and (unused_inputs := inputs.keys() - bound_names):
        raise SignatureMismatchError(f"the function has no parameter for the input {min(unused_inputs)}")
    needs_history = request.get("needs_history", bool(request.get("history")) and "session_id" not in bound_names)
    if needs_history and not bound_names & {"messages", "history"} and _has_user_message(request["history"]):
        raise SignatureMismatchError(
            "the function would not see the earlier turns: give it messages, or set history: server"
        )
    return positional, keywords


def _has_user_message(history: Iterable[dict[str, Any]]) -> bool:
    return any(message["role"] == "user" for message in history)


def _convert_to_json(value: Any) -> Any:
    for method in ("model_dump", "to_dict", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"the function returned a {type(value).__name__}, which is not a JSON value")


def _format_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    internal_prefixes = (f"{Path(__file__).parents[1]}/", importlib.__file__, "<frozen")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(internal_prefixes)]
    text = str(error) if getattr(error, "hides_traceback", False) else "".join(report.format())
    text = text.replace(os.environ.get("REMATCH_CHECKOUT", ""), "")  # Shows the project's paths.
    # Redaction comes first, because truncation could leave a part of a credential that no longer matches.
    return rematch_redaction.get_process_redactor().redact_error(text).strip()[-900:]


class CallClock:
    """One thread's clock, which stops while the thread imports a module or waits for another thread's import."""

    def __init__(self) -> None:
        self.import_timing = Timing(0, 0)
        self.stopped_at: Timing | None = None

    def read_timing(self) -> Timing:
        return self.stopped_at or _read_process_timing() - self.import_timing


def _read_process_timing() -> Timing:
    return Timing(time.perf_counter(), rematch_stalls.stall_meter.read_seconds())


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.clock = CallClock()


_thread_state = ThreadState()


def exclude_from_clock(import_function: Callable[..., Any]) -> Any:
    @wraps(import_function)
    def run_import(*arguments: Any, **keywords: Any) -> Any:
        clock = _thread_state.clock
        if clock.stopped_at:  # A nested import.
            return import_function(*arguments, **keywords)
        clock.stopped_at = stopped_at = clock.read_timing()
        try:
            return import_function(*arguments, **keywords)
        finally:
            clock.import_timing, clock.stopped_at = _read_process_timing() - stopped_at, None

    return run_import


class FunctionServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, address: tuple[str, int], function: Callable[..., Any], api_key: str) -> None:
        super().__init__(address, RequestHandler)
        if listener_fd := os.environ.pop("REMATCH_SERVE_FD", None):
            self.socket.close()
            self.socket = socket.socket(fileno=int(listener_fd))
            self.socket.set_inheritable(False)
            RequestHandler.disable_nagle_algorithm = False  # A TCP option.
        self.function, self.api_key = function, api_key
        self.session_id_hashes: set[int] = set()
        self.loop = asyncio.new_event_loop()  # One for all calls, since an async client is bound to one loop.
        self.loop_clock = CallClock()
        threading.Thread(target=self._run_loop, daemon=True).start()

    def _run_loop(self) -> None:
        _thread_state.clock = self.loop_clock
        self.loop.run_forever()

    def call_function(self, positional: list[Any], keywords: dict[str, Any]) -> tuple[Any, Timing]:
        """Return the function's output and its timing, which excludes imports."""
        with rematch_stalls.stall_meter:
            started_at = _thread_state.clock.read_timing()
            output = self.function(*positional, **keywords)
            timing = _thread_state.clock.read_timing() - started_at
            if inspect.iscoroutine(output):
                started_at = self.loop_clock.read_timing()
                output = asyncio.run_coroutine_threadsafe(output, self.loop).result()
                timing += self.loop_clock.read_timing() - started_at
        return output, timing

    def handle_call(self, request: dict[str, Any]) -> Response:
        if "session_id" in request and not _has_user_message(request.get("history", ())):
            if request.get("turn", 1) > 1 and hash(request["session_id"]) not in self.session_id_hashes:
                return Response(410, "The function's process was restarted, and has lost the state of this session.")
            self.session_id_hashes.add(hash(request["session_id"]))
        try:
            output, timing = self.call_function(*bind_arguments(self.function, request))
            if not isinstance(output, str | dict | None):
                output = _convert_to_json(output)
            text = json.dumps(output if isinstance(output, dict) else {"answer": output}, default=_convert_to_json)
            return Response(200, text, timing)
        except SignatureMismatchError as error:
            return Response(405, str(error))
        except BaseException as error:
            # Model SDKs put the status on their errors. A rate limit or an invalid API key keeps its status.
            status = getattr(error, "status_code", None)
            return Response(status if status in (401, 429) else 422, _format_traceback(error))


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60
    server: FunctionServer

    def do_POST(self) -> None:
        status, text, timing = self._build_response()
        body = rematch_redaction.get_process_redactor().redact_output(text).encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if status == 200 else "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        if timing is not None:
            self.send_header("X-Rematch-Duration", f"{timing.seconds:.6f}")
            self.send_header("X-Rematch-Stall", f"{max(timing.stall_seconds, 0):.6f}")
        if status != 200:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def _build_response(self) -> Response:
        authorization = self.headers.get("Authorization", "").encode()
        if not hmac.compare_digest(authorization, f"Bearer {self.server.api_key}".encode()):
            return Response(401, "The key is missing or wrong.")
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > _MAX_REQUEST_BYTES:
            return Response(413, f"A request needs a Content-Length of up to {_MAX_REQUEST_BYTES // 2**20} MiB.")
        try:
            return self.server.handle_call(dict(json.loads(self.rfile.read(int(length)))))
        except (ValueError, TypeError, KeyError, RecursionError):
            return Response(400, "The body is not a JSON object.")

    def log_message(self, format: str, *args: object) -> None:
        pass


def _watch_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)


def main(loader: Callable[[str], Callable[..., Any]] = load_function) -> None:
    reference, host, port, *options = sys.argv[1:]
    api_key, status_file = os.environ.pop("REMATCH_SERVE_KEY"), sys.stdout
    if "--child" in options:
        status_file = os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        threading.Thread(target=_watch_parent, args=(os.getppid(),), daemon=True).start()
    sys.path[:0] = [os.environ.get("REMATCH_PROJECT", "."), str(Path.cwd())]
    try:
        server = FunctionServer((host, int(port)), loader(reference), api_key)
    except BaseException as error:
        message = f"{reference} cannot be served:\n{_format_traceback(error)}"
        if options:
            print(json.dumps({"error": message}), file=status_file, flush=True)
        else:
            print(message, file=sys.stderr, flush=True)
        sys.exit(2)
    builtins.__import__ = exclude_from_clock(builtins.__import__)
    importlib.import_module = exclude_from_clock(importlib.import_module)
    print(json.dumps({"url": f"http://{host}:{server.server_port}"}), file=status_file, flush=True)
    try:
        server.serve_forever()
    except KeyboardInterrupt:
        server.server_close()


if __name__ == "__main__":
    main()
