"""Parses experiment files, and collects the source code that they reference."""
