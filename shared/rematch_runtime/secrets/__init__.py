"""Secrets and callers' environments, encrypted at rest."""
