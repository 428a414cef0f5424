"""Requests to the embedded stack's own API, with the standard library only: httpx is slow to import."""

import http.client

START_TIMEOUT_SECONDS = 120


def fetch_api_path(port: int, path: str, api_key: str) -> bytes | None:
    """The response body, or None if the API does not answer with a 2xx status within a second."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=1)
    try:
        connection.request("GET", path, headers={"Authorization": f"Bearer {api_key}"})
        response = connection.getresponse()
        return response.read() if response.status < 300 else None
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()
