"""The named queries in `queries.sql`."""

from rematch_runtime.database.connections import load_queries

SQL = load_queries("rematch_coordinator.storage")
