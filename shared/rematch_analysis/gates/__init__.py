"""Decides whether a gate passes, fails or is inconclusive."""
