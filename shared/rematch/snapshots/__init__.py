"""Pins a Python side to its code: a snapshot of the working tree, or a commit."""
