"""Runs code Evaluators and judges, and parses their results."""
