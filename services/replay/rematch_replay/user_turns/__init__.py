"""Sources of the user's next turn."""
