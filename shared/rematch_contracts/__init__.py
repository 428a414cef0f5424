"""The messages and models that the services and their clients exchange. Imports no other Rematch package."""

describes_fields = True
"""If true, field docstrings become JSON Schema descriptions. Parsing them dominates the models' import time, so a
program that generates no schema sets this to False before importing any model."""
