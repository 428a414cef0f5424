# Set REMATCH_API_KEY, POSTGRES_PASSWORD and KAFKA_PASSWORD first: see docs/operating.md.
name: rematch

x-settings: &settings
  REMATCH_DATABASE_URL: postgresql://rematch:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/rematch
  REMATCH_KAFKA_SERVERS: kafka:19092
  REMATCH_KAFKA_USERNAME: rematch
  REMATCH_KAFKA_PASSWORD: ${KAFKA_PASSWORD:?set it to letters and digits}
  REMATCH_USER_CODE: ${REMATCH_USER_CODE:-sandbox}
  REMATCH_DENY_ADDRESSES: ${REMATCH_DENY_ADDRESSES:-}
  REMATCH_ALLOW_ADDRESSES: ${REMATCH_ALLOW_ADDRESSES:-}
  REMATCH_STACK_PORTS: 9092,9093
  # Without REMATCH_SECRETS_KEY, the first start generates a key in the volume secrets-key.
  REMATCH_SECRETS_KEY: ${REMATCH_SECRETS_KEY:-}
  REMATCH_SECRETS_KEY_FILE: /var/lib/rematch/secrets.key
  REMATCH_PURGE_WAL: "true"

x-service: &service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment: *settings
  depends_on: [kafka, postgres]
  extra_hosts: ["host.docker.internal:host-gateway"]
  init: true
  restart: unless-stopped
  stop_grace_period: 35s
  volumes: ["secrets-key:/var/lib/rematch"]

# Docker's default profiles forbid the namespaces that the sandbox for users' code is made of: see docs/access.md.
x-runs-code: &runs-code
  <<: *service
  cap_drop: [ALL]
  security_opt: ["seccomp=unconfined", "apparmor=unconfined", "no-new-privileges=true"]

x-kafka-login: &kafka-login >-
  org.apache.kafka.common.security.plain.PlainLoginModule required
  username="rematch" password="${KAFKA_PASSWORD}" user_rematch="${KAFKA_PASSWORD}";

services:
  experiment-coordinator:
    <<: *service
    command: [experiment-coordinator]
    environment:
      <<: *settings
      SESSION_REPLAY_GUIDE_WORKSPACE_ID: ${SESSION_REPLAY_GUIDE_WORKSPACE_ID:-}

  replay:
    <<: *runs-code
    command: [replay]

  guide:
    <<: *runs-code
    command: [guide]

  scoring:
    <<: *runs-code
    command: [scoring]

  results-projection:
    <<: *service
    command: [results-projection]
    environment:
      <<: *settings
      REMATCH_API_KEY: ${REMATCH_API_KEY:?set it to at least 16 characters}
      REMATCH_HTTP_HOST: 0.0.0.0
    ports: ["127.0.0.1:8400:8400"]

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: rematch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    restart: unless-stopped
    volumes: ["postgres:/var/lib/postgresql"]

  kafka:
    image: apache/kafka:4.4.0
    environment:
      CLUSTER_ID: cmVtYXRjaC1jb21wb3NlIQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: SERVICES://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:SASL_PLAINTEXT,HOST:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
      KAFKA_LISTENER_NAME_SERVICES_PLAIN_SASL_JAAS_CONFIG: *kafka-login
      KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG: *kafka-login
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    restart: unless-stopped
    volumes: ["kafka:/var/lib/kafka/data"]

volumes:
  kafka:
  postgres:
  secrets-key:
