"""A production-like setup: three Kafka brokers with TLS and SCRAM, and PostgreSQL with TLS."""

import math
import os
import shutil
import ssl
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from cryptography.hazmat.primitives import serialization

from rematch_contracts.envelope import Topic, decode_message
from rematch_stack.embedded import kafka
from rematch_stack.embedded.stack_directory import SERVICES, write_private_file
from tests.chaos.cluster import ServiceCluster
from tests.chaos.experiment import CASE_COUNT, ChaosExperiment
from tests.chaos.servers import PASSWORD, Kafka, Postgres
from tests.support.system import System, allocate_port, run_async, wait_until

pytestmark = pytest.mark.slow
SCRAM_USER = "services"


@pytest.fixture(scope="module")
def tls_directory(tmp_path_factory):
    """A directory with a CA, the servers' key and certificate, and an unrelated CA."""
    directory, authority = tmp_path_factory.mktemp("secure"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    trustme.CA().cert_pem.write_to_path(directory / "other-ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    private_key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pkcs8 = private_key.private_bytes(  # The only format that Kafka reads.
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_private_file(directory / "server.pem", (pkcs8 + certificate.cert_chain_pems[0].bytes()).decode())
    return directory


def build_node_properties(node, nodes, tls_directory):
    """Clients use TLS and SCRAM. Inter-broker traffic uses the embedded broker's settings."""
    settings = kafka.build_properties(allocate_port(), node.controller_port, PASSWORD)
    del settings["controller.quorum.bootstrap.servers"]
    for name in ("listeners", "advertised.listeners"):
        settings[name] += f",SECURE://127.0.0.1:{node.port}"
    settings["listener.security.protocol.map"] += ",SECURE:SASL_SSL"
    return settings | {
        "node.id": nodes.index(node),
        "controller.quorum.voters": ",".join(
            f"{index}@127.0.0.1:{voter.controller_port}" for index, voter in enumerate(nodes)
        ),
        "offsets.topic.replication.factor": 3,
        "broker.session.timeout.ms": 6000,
        "listener.name.secure.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.secure.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tls_directory / "server.pem",
    }


@pytest.fixture(scope="module")
def brokers(tls_directory):
    scram_option = f"--add-scram=SCRAM-SHA-512=[name={SCRAM_USER},password={PASSWORD}]"
    format_command = kafka.build_format_command(kafka.generate_cluster_id(), scram_option)
    with ExitStack() as exit_stack:
        nodes = [exit_stack.enter_context(Kafka(tls_directory / f"kafka-{index}")) for index in range(3)]
        for node in nodes:
            node.launch(
                format_command,
                kafka.write_configuration(node.directory, build_node_properties(node, nodes, tls_directory)),
            )
        for node in nodes:
            node.wait_until_ready()
        yield nodes


def find_system_program(name):
    """The wheel's PostgreSQL is built without TLS."""
    search_path = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
    program = shutil.which(name, path=os.pathsep.join(search_path))
    assert program, f"{name} was not found: install the system's PostgreSQL server with `make postgresql`."
    return program


@pytest.fixture(scope="module")
def secure_servers(tls_directory, brokers):
    with Postgres(
        tls_directory / "postgres", f"sslmode=verify-full&sslrootcert={tls_directory / 'ca.pem'}"
    ) as postgres:
        # io_method requires PostgreSQL 18.
        command = [part for part in postgres.prepare_command(find_system_program) if "io_method" not in part]
        (postgres.directory / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        tls_options = [f"--ssl_{kind}_file={tls_directory}/server.pem" for kind in ("cert", "key")]
        postgres.spawn([*command, "--ssl=on", *tls_options])
        postgres.wait_until_ready()
        yield {
            "REMATCH_DATABASE_URL": postgres.url,
            "REMATCH_KAFKA_SERVERS": ",".join(f"127.0.0.1:{node.port}" for node in brokers),
            "REMATCH_KAFKA_USERNAME": SCRAM_USER,
            "REMATCH_KAFKA_PASSWORD": PASSWORD,
            "REMATCH_KAFKA_SASL_MECHANISM": "SCRAM-SHA-512",
            "REMATCH_KAFKA_CA_FILE": str(tls_directory / "ca.pem"),
        }


@pytest.mark.parametrize(
    ("setting", "server"), [("REMATCH_KAFKA_CA_FILE", "Kafka"), ("REMATCH_DATABASE_URL", "PostgreSQL")]
)
def test_a_certificate_from_an_untrusted_ca_is_rejected_and_logged(secure_servers, setting, server, tmp_path):
    system = System(secure_servers, tmp_path)
    system.settings[setting] = system.settings[setting].replace("ca.pem", "other-ca.pem")
    system.spawn("guide")
    try:
        wait_until(lambda: f"Waiting to reach {server}" in system.read_logs())
        assert "certificate verify failed" in system.read_logs()
        assert system.get_probe("guide", "ready").status_code == 503
        assert PASSWORD not in system.read_logs()
    finally:
        system.close()


def build_client_options(servers):
    return {
        "bootstrap_servers": servers["REMATCH_KAFKA_SERVERS"].split(","),
        "security_protocol": "SASL_SSL",
        "ssl_context": ssl.create_default_context(cafile=servers["REMATCH_KAFKA_CA_FILE"]),
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_username": SCRAM_USER,
        "sasl_plain_password": PASSWORD,
    }


async def read_partitions(servers, topic):
    """Return the metadata of each partition of `topic`, with its events under the key `events`."""
    admin = AIOKafkaAdminClient(**build_client_options(servers))
    await admin.start()
    [topic_metadata] = await admin.describe_topics([topic])
    await admin.close()
    async with AIOKafkaConsumer(**build_client_options(servers), auto_offset_reset="earliest") as consumer:
        for metadata in topic_metadata["partitions"]:
            partition = TopicPartition(topic, metadata["partition"])
            consumer.assign([partition])
            end_offset = (await consumer.end_offsets([partition]))[partition]
            metadata["events"] = set()
            while await consumer.position(partition) < end_offset:
                event = decode_message(Topic.EVENTS, (await consumer.getone()).value)
                metadata["events"].add((event.workspace, event.number))
    return sorted(topic_metadata["partitions"], key=lambda metadata: metadata["partition"])


def test_an_experiment_runs_over_tls_and_losing_one_of_three_brokers_loses_nothing(
    secure_servers, brokers, models, tmp_path
):
    # Disable the resending of overdue requests, which would mask a lost message.
    with ServiceCluster(secure_servers, tmp_path, REMATCH_OVERDUE_SECONDS="3600") as cluster:
        experiment = ChaosExperiment(cluster, models, tmp_path)
        experiment.calls.response_limit = 330
        experiment.start()
        experiment.wait_for_calls(200)
        before = run_async(read_partitions(secure_servers, cluster.first_replica.get_topic_name("events")))
        assert {len(partition["replicas"]) for partition in before} == {3}

        experiment.calls.response_limit = math.inf
        largest_partition = max(before, key=lambda partition: len(partition["events"]))
        brokers[largest_partition["leader"]].crash()

        outcome = experiment.wait_for_outcome()
        assert outcome["status"] == "Finished"
        assert outcome["has_failures"] is False
        assert outcome["compared"] == CASE_COUNT
        assert len(experiment.calls.received) == 10 * CASE_COUNT
        assert not experiment.calls.get_repeated_calls()
        after = run_async(read_partitions(secure_servers, cluster.first_replica.get_topic_name("events")))
        assert all(earlier["events"] <= later["events"] for earlier, later in zip(before, after, strict=True))
        wait_until(lambda: cluster.is_ready(*SERVICES))
