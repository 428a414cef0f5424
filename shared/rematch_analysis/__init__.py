"""Statistics, gates and scorecards, as pure functions on numpy arrays."""
