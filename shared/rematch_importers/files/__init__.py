"""Readers of file containers: JSON, JSON Lines, CSV, TSV and XLSX. `detection.read_file` selects one."""
