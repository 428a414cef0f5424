"""Sources of tool results."""
