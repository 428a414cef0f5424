"""The API's own route table, so that a test of every route cannot miss a new one."""

import re
from types import SimpleNamespace

from fastapi.routing import iter_route_contexts

from rematch_projection.api import app

PUBLIC_ROUTES = {"/health", "/openapi.json", "/static"}


def list_routes():
    """Return the method and path of each route that requires an API key."""
    route_table = app.create_app(SimpleNamespace(service=SimpleNamespace(pool=None)), "").routes
    routes = [route for route in iter_route_contexts(route_table) if route.path not in PUBLIC_ROUTES]
    assert len(routes) > 60, f"Only {len(routes)} routes were found."
    return [(method, route.path_format) for route in routes for method in route.methods]


def fill_route(path, **values):
    return re.sub(r"{(\w+)}", lambda match: values.get(match[1], "x"), path)
