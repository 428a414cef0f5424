"""Kafka: the broker connection, subscribers and the outbox."""
