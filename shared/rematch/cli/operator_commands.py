"""`doctor`, `dead-letters`, `redrive`, `events`, `rebuild`, `rotate-key`, `backup` and `restore`."""

import asyncio
import json
import logging
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import asyncpg

from rematch.cli.prompts import require_confirmation
from rematch.errors import ExitStatus, RematchError
from rematch_reporting.escaping import escape_control_characters
from rematch_runtime.store.content import decompress
from rematch_stack.embedded import control
from rematch_stack.embedded.stack_directory import StackDirectory
from rematch_stack.operators import backups, dead_letters, doctor, secret_keys, servers

logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # Its log would repeat the RematchError.


def run_health_checks(*, as_json: bool) -> ExitStatus:
    is_embedded = control.is_embedded_stack_selected()
    checks = doctor.check_embedded_stack(StackDirectory.from_environment()) if is_embedded else []
    if not is_embedded or control.describe_stack(StackDirectory.from_environment())["running"]:
        checks += asyncio.run(doctor.check_servers(servers.load_settings(start=False)))
    if as_json:
        print(json.dumps([check._asdict() for check in checks], indent=2))
    else:
        print("\n".join(f"{'ok' if check.ok else 'FAULT':<7}{check.name:<24}{check.detail}" for check in checks))
    return ExitStatus.FINISHED if all(check.ok for check in checks) else ExitStatus.FAILED


def list_dead_letters(*, as_json: bool) -> None:
    records = asyncio.run(dead_letters.list_dead_letters(servers.load_settings()))
    if as_json:
        rows = [{"id": record_id, "time": time, **dict(dead_letter)} for record_id, time, dead_letter in records]
        return print(json.dumps(rows, indent=2))
    lines = (
        f"{record_id}  {time}  {dead_letter.topic}\n  {dead_letter.reason[:300]}"
        for record_id, time, dead_letter in records
    )
    return print(escape_control_characters("\n".join(lines)) or "There are no dead letters.")


def redrive_dead_letter(*, dead_letter_id: str, corrected_file: BinaryIO | None) -> None:
    settings = servers.load_settings()
    records = {record.id: record for record in asyncio.run(dead_letters.list_dead_letters(settings))}
    if dead_letter_id not in records:
        raise RematchError(f"There is no dead letter {dead_letter_id!r}. `rematch dead-letters` lists them.")
    corrected_message = corrected_file.read() if corrected_file else None
    message_id = asyncio.run(dead_letters.redrive(settings, records[dead_letter_id], corrected_message))
    print(f"Sent again as {message_id}.")


def print_events(*, experiment_id: str) -> None:
    settings = servers.load_settings()

    async def write_events() -> int:
        query = "select message from coordinator.events where experiment = $1 order by number"
        event_count = 0
        async with servers.connect_database(settings) as connection, connection.transaction(readonly=True):
            async for row in connection.cursor(query, experiment_id):
                sys.stdout.buffer.write(decompress(row["message"]) + b"\n")
                event_count += 1
        return event_count

    try:
        event_count = asyncio.run(write_events())
    except asyncpg.UndefinedTableError:
        raise RematchError("REMATCH_DATABASE_URL should be the experiment-coordinator's.") from None
    if event_count == 0:
        raise RematchError(f"The log has no Experiment {experiment_id!r}.")


def rebuild_projection() -> None:
    servers.load_settings()  # Starts the embedded stack if it is selected, and exports its settings to `os.environ`.
    environment = {"REMATCH_LOG_FORMAT": "text"} | os.environ | {"REMATCH_PROBE_PORT": ""}
    os.execve(sys.executable, [sys.executable, "-P", "-m", "rematch_projection.rebuild"], environment)


def rotate_key() -> None:
    environment_directory = (
        StackDirectory.from_environment().environment_directory if control.is_embedded_stack_selected() else None
    )
    print(asyncio.run(secret_keys.rotate_key(servers.load_settings(), environment_directory)))


def create_backup(*, file: Path) -> None:
    backups.write_backup(servers.load_settings(), file)
    print(f"Wrote {file}. It contains conversations: keep it private.")
    print("Its secrets are encrypted. Back up REMATCH_SECRETS_KEY or the stack's secrets.key separately.")


def restore_backup(*, file: Path, is_confirmed: bool) -> None:
    require_confirmation(f"This replaces all data that Rematch has stored with the content of {file}.", is_confirmed)
    is_embedded = control.is_embedded_stack_selected()
    settings = servers.load_settings()
    with control.pause_services(StackDirectory.from_environment()) if is_embedded else nullcontext():
        backups.restore(settings, file)
    print("Restored." if is_embedded else "Restored. Start the services.")
    if warning := asyncio.run(secret_keys.describe_undecryptable_secrets(settings)):
        print(escape_control_characters(warning), file=sys.stderr)
