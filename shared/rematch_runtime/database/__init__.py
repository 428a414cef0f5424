"""PostgreSQL: connections, transactions, migrations and named queries."""
