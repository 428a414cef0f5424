"""The scoring service: runs Evaluators on conversations."""
