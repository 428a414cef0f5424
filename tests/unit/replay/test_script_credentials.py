"""Credentials that a setup script obtains stay out of logs, responses and the checkpoint."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import pytest

from rematch_contracts.models.conversations import ReplayMode, TestCase
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_providers.errors import CallError, CallErrorKind
from rematch_providers.exchange import RawResponse
from rematch_providers.transport import JobTransport
from rematch_replay.runner import ReplayRunner
from rematch_runtime.sandbox.address_policy import AddressPolicy
from rematch_runtime.sandbox.confinement import Sandbox

PASSWORD = "q7Zp41xkT9b2"
# The source does not contain the password itself, since a test case is stored as it is.
PRELUDE = f"""
import os, subprocess, sys, time
def read_vault():
    return subprocess.check_output(['printf', '%s%s', '{PASSWORD[:6]}', '{PASSWORD[6:]}'], text=True)
"""
OPENAI_ENDPOINT = {"openai": {"base_url": "http://127.0.0.1:1/v1", "model": "m"}}
PYTHON_ENDPOINT = {"python": {"function": "agent:answer"}}


def create_runner(setup, checkpoint=None, endpoint=OPENAI_ENDPOINT, **case_fields):
    job = MagicMock(checkpoint=checkpoint, crash_count=0, save_checkpoint=AsyncMock())

    async def call_once(job, endpoint, send_once, is_repeatable):
        return await send_once()

    client = MagicMock(sandbox=Sandbox("trust", AddressPolicy((), (), ())), call_with_retries=call_once)
    client.send_request = AsyncMock()
    cipher = SimpleNamespace(
        encrypt=lambda plaintext, context: plaintext.hex(), decrypt=lambda text, context: bytes.fromhex(text)
    )
    case = TestCase(id="a", messages=[{"role": "user", "content": "?"}], setup=PRELUDE + setup, **case_fields)
    request = SimpleNamespace(mode=ReplayMode.ALL_USER_MESSAGES)
    runner = ReplayRunner(
        JobTransport(client, job), None, request, EndpointConfig(**endpoint), case, MagicMock(), cipher
    )
    return runner, job, client.send_request


def build_response(answer):
    message = {"role": "assistant", "content": answer}
    return RawResponse(json.dumps({"choices": [{"message": message}], "answer": answer}).encode(), 0.1)


async def save_checkpoint(runner, job):
    await runner._save_checkpoint()
    return job.save_checkpoint.call_args.args[1]


@pytest.mark.parametrize(
    "setup",
    [
        "password = read_vault()\nprint(password)",
        "os.environb[b'DB_PASSWORD'] = read_vault().encode()\nprint(os.getenvb(b'DB_PASSWORD'))",
        "os.environ['DB_PASSWORD'] = read_vault()\nprint(read_vault())\nos.environ['DB_PASSWORD'] = 'rotated-1x9Z'",
        "def connect(db_pw):\n    print(db_pw, file=sys.stderr)\nconnect(read_vault())",
        "def connect(api_key):\n    raise ValueError(api_key)\nconnect(read_vault())",
        "config = {'STRIPE_KEY': read_vault()}\nprint(*config.values())\nos._exit(1)",
        "values['accounts'] = [{'accessToken': read_vault()}]\nprint(read_vault())",
        "url = f'postgresql://shop:{read_vault()}@db/shop'\nprint(read_vault())",
        "subprocess.run(['echo', f'error: password={read_vault()}'])",
        "subprocess.run(['printenv', 'PGPASSWORD'], env={'PGPASSWORD': read_vault()})",
    ],
)
async def test_a_password_is_redacted_from_the_log_wherever_it_came_from(setup):
    runner, *_ = create_runner(setup)

    outcome = await runner._run_script("setup")

    assert "[secret]" in outcome.log
    assert PASSWORD not in f"{outcome.log} {outcome.error}"


async def test_ids_and_messages_stay_in_the_log():
    expected = "ord_9f8a7b6c5d4e password: required, token=None\n"
    runner, *_ = create_runner("key = order_key = 'ord_9f8a7b6c5d4e'\nprint(key, 'password: required, token=None')")

    assert (await runner._run_script("setup")).log == expected


def test_a_loaded_password_is_redacted_from_the_log_after_a_timeout():
    setup = "password = read_vault()\nprint(password)\nwhile True:\n    os.environ['TICK'] = '1'\n    time.sleep(0.1)"
    runner, *_ = create_runner(setup, script_timeout=3)

    outcome = asyncio.run(runner._run_script("setup"))

    assert outcome.log == "[secret]\n\nthe code did not finish within 3 s"


@pytest.mark.parametrize("endpoint", [OPENAI_ENDPOINT, PYTHON_ENDPOINT])
async def test_a_password_is_redacted_from_a_response_and_the_cleanup_log_after_a_resume(endpoint):
    setup = "password = inputs['login'] = read_vault()"
    runner, job, _ = create_runner(setup)
    await runner._run_setup()
    checkpoint = await save_checkpoint(runner, job)
    runner, job, send_request = create_runner(setup, checkpoint, endpoint, cleanup="print(inputs)")
    send_request.return_value = build_response(f"Logged in with {PASSWORD}")

    await runner._call_pipeline()

    assert runner._state.conversation.turns[0].reply == "Logged in with [secret]"
    assert (await runner._run_script("cleanup")).log == "{'login': '[secret]'}\n"
    for encrypted_checkpoint in (checkpoint, await save_checkpoint(runner, job)):
        assert PASSWORD in bytes.fromhex(encrypted_checkpoint.decode()).decode()


async def test_a_password_is_redacted_from_an_endpoint_error():
    runner, _, send_request = create_runner("inputs['password'] = read_vault()")
    send_request.side_effect = CallError(f"401 for {PASSWORD}", CallErrorKind.MISCONFIGURED)
    await runner._run_setup()

    await runner._call_pipeline()

    assert runner._state.error == "401 for [secret]"


async def test_a_value_that_the_test_case_contains_stays_in_the_answer():
    runner, _, send_request = create_runner("inputs['secret'] = 'canary-7Hq2x9Lw'")
    send_request.return_value = build_response("It is canary-7Hq2x9Lw")
    await runner._run_setup()

    await runner._call_pipeline()

    assert runner._state.conversation.turns[0].reply == "It is canary-7Hq2x9Lw"
