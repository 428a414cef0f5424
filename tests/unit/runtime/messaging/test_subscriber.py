from types import SimpleNamespace

from rematch_contracts.commands import CreateWorkspace
from rematch_contracts.envelope import EMPTY_TRACE_CONTEXT, Topic, decode_message
from rematch_runtime.messaging import outbox, subscriber


def encode_command(message_id):
    command = CreateWorkspace()
    return outbox.build_message(Topic.COMMANDS, "test", "w", command, message_id, EMPTY_TRACE_CONTEXT).message


async def test_a_message_that_crashes_the_decoder_is_dead_lettered_and_the_rest_of_its_batch_is_handled(monkeypatch):
    deliveries = []

    def decode_or_crash(topic, value):
        return 1 / 0 if value == b"poison" else decode_message(topic, value)

    async def handle_messages(messages):
        deliveries.extend(message.id for message in messages)

    async def on_dead_letter(dead_letter, value):
        deliveries.append({"offset": dead_letter.offset, "reason": dead_letter.reason, "value": value})

    monkeypatch.setattr(subscriber, "decode_message", decode_or_crash)
    records = [
        SimpleNamespace(topic="commands", partition=0, offset=offset, value=value, headers=())
        for offset, value in enumerate([encode_command("before"), b"poison", encode_command("after")])
    ]

    await subscriber.Subscriber(Topic.COMMANDS, handle_messages, on_dead_letter)(records)

    assert deliveries == [
        "before",
        {"offset": 1, "reason": "Rematch failed on this message (ZeroDivisionError); see its log", "value": b"poison"},
        "after",
    ]
