import asyncio

import pytest

from rematch_contracts.envelope import Topic
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.messaging.broker import Broker
from rematch_runtime.settings import Settings
from tests.chaos.servers import Kafka


@pytest.mark.slow
async def test_producers_from_before_and_after_a_wipe_can_share_a_partition(tmp_path):
    """A wiped cluster reuses producer ids. The seeded schedules rarely cover that."""

    async def connect_broker():
        fields = {name.removeprefix("REMATCH_").lower(): value for name, value in kafka.settings.items()}
        broker = Broker(Settings(database_url="unused", **fields), "test")
        await retry_on_outage("connect", broker.connect)
        await retry_on_outage("create the topics", broker.create_topics)
        return broker

    async def send_message(broker):
        delivery = await broker.send(Topic.EVENTS, "key", b"message", None)
        return (await delivery).offset

    with Kafka(tmp_path / "kafka") as kafka:
        kafka.start()
        old_broker = await connect_broker()
        await send_message(old_broker)
        kafka.crash()
        kafka.wipe()
        kafka.start()
        new_broker = await connect_broker()

        offsets = [await send_message(broker) for broker in (old_broker, new_broker, old_broker, new_broker)]
        assert offsets == [0, 1, 2, 3]
        await asyncio.gather(old_broker.faststream.stop(), new_broker.faststream.stop())
