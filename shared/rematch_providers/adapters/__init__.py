"""One adapter per provider: it builds the request and parses the response. All I/O goes through a `Transport`."""
