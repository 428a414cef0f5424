"""The embedded stack: Kafka, PostgreSQL and the services as local processes, with their data in one directory."""
