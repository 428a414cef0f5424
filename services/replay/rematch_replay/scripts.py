"""Runs a test case's setup and cleanup scripts, each in a separate process with a timeout."""

import asyncio
import os
import tempfile
import time
from typing import IO, Literal

from pydantic_core import from_json, to_json

from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_replay.state_machine import ReplayState, ScriptOutcome
from rematch_runtime.sandbox.confinement import Sandbox
from rematch_runtime.sandbox.process import ProcessExitedError, UserCodeProcess
from rematch_runtime.sandbox.rematch_redaction import Redactor, find_credentials
from rematch_runtime.sandbox.rematch_script_credentials import iterate_assignments

ScriptName = Literal["setup", "cleanup"]

_MAX_LOG_BYTES = 2**16
_process_semaphore = asyncio.Semaphore(16)


async def run_script(
    name: ScriptName,
    case: TestCase,
    state: ReplayState,
    local_environment: LocalEnvironment | None,
    sandbox: Sandbox,
    snapshot: CodeSnapshot | None,
    redactor: Redactor,
) -> ScriptOutcome:
    """Return the outcome, with its log and error redacted by `redactor` and the credentials that the script obtained.

    The outcome is empty if `case` has no such script. A failure is reported in its `error`.
    """
    source = case.setup if name == "setup" else case.cleanup
    if source is None:
        return ScriptOutcome()
    variables = {
        "session_id": state.pipeline_session_id,
        "inputs": state.inputs,
        "values": state.values,
        "error": state.error,
        "case": from_json(case.to_canonical_json()),
    }
    import_path = [local_environment.project, local_environment.directory] if local_environment else []
    task = {"name": name, "source": source, "path": import_path, "names": variables}
    async with _process_semaphore:
        process = UserCodeProcess(sandbox, network=True, snapshot=snapshot)
        has_reported = False
        credentials: list[dict[str, str]] = []
        # The log file is anonymous: the script could replace a named one with a link to a file of the service.
        with tempfile.TemporaryFile("a+b", buffering=0) as log:
            try:
                await process.start("script.py", [], local_environment, None, {"PYTHONUNBUFFERED": "1"}, log)
                process.send(to_json(task) + b"\n")
                started_at = time.monotonic()
                while "variable" in (
                    report := await process.receive(case.script_timeout, time.monotonic() - started_at)
                ):
                    if not redactor.has_secrets_of(report["variable"]):
                        credentials.append(report["variable"])
                has_reported = True
                await process.wait_for_exit()
                redactor = redactor.extend(credentials)
                if report.get("error"):
                    error = _extend_with_assignments(redactor, report["error"]).redact_error(report["error"])
                    report["error"] = process.add_network_error(error)
                return ScriptOutcome(**report, log=_read_log_tail(log, redactor), credentials=credentials)
            except ProcessExitedError as exit_error:
                error = process.add_network_error(exit_error.outcome["error"])
                log_text = f"{_read_log_tail(log, redactor.extend(credentials))}\n{error}".lstrip()
                return ScriptOutcome(error=error, log=log_text, credentials=credentials)
            finally:
                process.kill(with_children=not has_reported)  # A setup script may have started a server.


def _extend_with_assignments(redactor: Redactor, text: str) -> Redactor:
    """Add the credentials that `text` labels, as in `password=…`. A plain word is probably not one."""
    variables = ({name: value} for name, value in set(iterate_assignments(text)))
    return redactor.extend(
        [variable for variable in variables if find_credentials(variable, include_ordinary_text=False)]
    )


def _read_log_tail(log: IO[bytes], redactor: Redactor) -> str:
    offset = max(0, os.fstat(log.fileno()).st_size - _MAX_LOG_BYTES)
    text = os.pread(log.fileno(), _MAX_LOG_BYTES, offset).decode(errors="replace")
    redactor = _extend_with_assignments(redactor, text)
    text = redactor.redact_error(text)
    if not offset:
        return text
    # A truncated log may start with the end of a credential, which no longer matches.
    return "…" + text[min(3 * redactor.max_length, _MAX_LOG_BYTES // 2) :]
