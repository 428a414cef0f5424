"""The HTTP API. Reads come from the projection; writes are relayed to the broker as commands."""
