apiVersion: v2
name: rematch
description: Rematch's five services. Kafka and PostgreSQL are not part of it.
version: 0.2.0
appVersion: 0.2.0
