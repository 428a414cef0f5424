"""Operator commands that access the database and the broker directly, with the services' settings."""
