"""The named queries of queries.sql."""

from rematch_runtime.database.connections import load_queries

SQL = load_queries("rematch_projection")
