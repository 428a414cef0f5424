"""Runs a Python pipeline from a snapshot or a commit.

These modules run in the user's interpreter, under another package name: standard library and relative imports only.
"""
