"""Import test cases from users' files and traces, and export test cases and tables.

`dataset_reader.DatasetReader` is the entry point for reading. The subpackages are:

- `files`: file containers (JSON, JSON Lines, YAML, Parquet, CSV, XLSX)
- `record_formats`: JSON records without a list of messages
- `table_layouts`: mappings from table columns to test case fields
- `traces`: conversations reconstructed from spans
- `exporters`: JSON Lines, CSV and XLSX output
"""
