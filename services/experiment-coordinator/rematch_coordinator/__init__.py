"""The experiment-coordinator decides every command and owns the event log."""
