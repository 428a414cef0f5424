"""Intervals and p-values of paired differences. docs/statistics.md describes the methods."""
