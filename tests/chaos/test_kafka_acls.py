"""A Kafka cluster whose ACLs deny the creation and deletion of topics."""

import asyncio

import pytest
from aiokafka.admin import NewTopic
from aiokafka.protocol.admin import CreateAclsRequest

from rematch.errors import RematchError
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.messaging.broker import Broker
from rematch_runtime.settings import Settings
from rematch_stack.embedded import kafka
from rematch_stack.operators import backups
from tests.chaos.servers import PASSWORD, Kafka

TOPIC, CLUSTER = 2, 4
ALL, CREATE, DELETE = 2, 5, 6
DENY, ALLOW = 2, 3
LITERAL = 3


@pytest.mark.slow
async def test_services_need_no_create_permission_and_restore_fails_without_delete_permission(tmp_path):
    async def create_acl(resource_type, name, operation, permission):
        request = CreateAclsRequest(resource_type, name, LITERAL, f"User:{kafka.USER}", "*", operation, permission)
        assert [code for code, _ in (await admin._send_request(request)).creation_responses] == [0]

    with Kafka(tmp_path / "kafka") as server:
        properties = kafka.build_properties(server.port, server.controller_port, PASSWORD)
        properties["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        properties["allow.everyone.if.no.acl.found"] = "true"
        await asyncio.to_thread(
            server.launch,
            kafka.build_format_command(kafka.generate_cluster_id(), "--standalone"),
            kafka.write_configuration(server.directory, properties),
        )
        fields = {name.removeprefix("REMATCH_").lower(): value for name, value in server.settings.items()}
        settings = Settings(database_url="unused", **fields)
        broker = Broker(settings, "test")
        await retry_on_outage("connect", broker.connect)
        admin = broker.faststream.config.admin_client
        try:
            await backups._delete_topics(settings)  # A new cluster has no topics for a restore to delete.
            await retry_on_outage("create the topics", broker.create_topics)
            await retry_on_outage("find the groups", lambda: broker.list_group_members("test", "events"))
            for resource_type, name in ((TOPIC, "*"), (CLUSTER, "kafka-cluster")):
                await create_acl(resource_type, name, ALL, ALLOW)
                await create_acl(resource_type, name, DELETE, DENY)
                await create_acl(resource_type, name, CREATE, DENY)
            while not (await admin.create_topics([NewTopic("trial", 1, 1)], validate_only=True)).topic_errors[0][1]:
                await asyncio.sleep(0.05)  # ACLs take effect asynchronously, in order.

            await broker.create_topics()
            with pytest.raises(RematchError, match=r"TopicAuthorizationFailed.*deleting rematch\."):
                await backups._delete_topics(settings)
        finally:
            await broker.faststream.stop()
