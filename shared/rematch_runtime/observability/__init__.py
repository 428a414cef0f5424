"""Logs, traces, probes and Prometheus metrics."""
