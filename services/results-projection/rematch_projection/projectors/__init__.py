"""Applies events to the read tables."""
