"""Calls pipelines and models: adapters, retries, concurrency limits and pricing."""
