"""Presents progress and results in a terminal or a notebook."""
