"""Runs users' Python in reusable subprocesses, which can be confined and killed."""
