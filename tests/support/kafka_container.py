"""Apache's image of the embedded stack's Kafka version. testcontainers' own class starts only Confluent's images."""

from collections.abc import Iterator
from contextlib import contextmanager

from rematch_stack.embedded import jars
from tests.support.system import allocate_port


def get_kafka_image() -> str:
    [version] = [jar.coordinates.split(":")[2] for jar in jars.list_jars() if ":kafka-clients:" in jar.coordinates]
    return f"apache/kafka:{version}"


@contextmanager
def run_kafka_container() -> Iterator[str]:
    """Yield the bootstrap address. The host port is chosen first, since the broker must advertise it."""
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container, port = DockerContainer(get_kafka_image()), allocate_port()
    address = f"{container.get_docker_client().host()}:{port}"
    container.with_bind_ports(9092, port).waiting_for(LogMessageWaitStrategy("Kafka Server started"))
    container.with_envs(
        KAFKA_NODE_ID="1",
        KAFKA_PROCESS_ROLES="broker,controller",
        KAFKA_LISTENERS="CLIENT://:9092,CONTROLLER://127.0.0.1:9093,BROKER://127.0.0.1:9094",
        KAFKA_ADVERTISED_LISTENERS=f"CLIENT://{address},BROKER://127.0.0.1:9094",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP="CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,BROKER:PLAINTEXT",
        KAFKA_CONTROLLER_LISTENER_NAMES="CONTROLLER",
        KAFKA_CONTROLLER_QUORUM_VOTERS="1@127.0.0.1:9093",
        KAFKA_INTER_BROKER_LISTENER_NAME="BROKER",
        KAFKA_AUTO_CREATE_TOPICS_ENABLE="false",
        KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR="1",
        KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS="1",
        KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS="0",
    )
    with container:
        yield address
