"""The job queue: requests become rows, which workers claim in batches under a lease and a fencing token."""

from rematch_runtime.database.connections import load_queries

SQL = load_queries("rematch_runtime.jobs")
