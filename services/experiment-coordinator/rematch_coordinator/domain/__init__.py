"""The coordinator's rules. A `decide_*` function reads state and returns events: it changes nothing and does no I/O."""
