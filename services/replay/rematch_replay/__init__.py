"""The replay service: sends a test case's user messages to a pipeline version."""
