"""Formats results for the terminal, the pages and reports."""
