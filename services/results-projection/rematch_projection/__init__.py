"""The results-projection: applies events to the read tables, and serves the HTTP API and the web pages."""
