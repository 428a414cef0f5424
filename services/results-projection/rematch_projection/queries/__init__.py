"""Reads the read tables, for the API and the pages."""
