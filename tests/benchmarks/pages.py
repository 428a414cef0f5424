"""Lists a workspace's pages, and times them."""

import time
from typing import get_args
from urllib.parse import quote

import httpx

from rematch_contracts.models.experiments import ROLES, ExperimentKind

LIST_PAGES = ("workspaces", "experiments", "new", "datasets", "metrics", "pipelines", "sessions", "replays")


def list_page_paths(get_json):
    """Yield each list page, and the pages of the newest item of each kind. `get_json(path, **query)` reads the API."""
    yield from LIST_PAGES
    yield from (f"sessions?{name}=absent" for name in ("search", "tag"))
    for path, id_field in (("datasets", "name"), ("sessions", "key"), ("replays", "id")):
        yield from (f"{path}/{quote(item[id_field], safe='')}" for item in get_json(path, limit=1)["items"])
    for kind in get_args(ExperimentKind):
        for run in get_json("experiments", kind=kind, limit=1)["items"]:
            path = f"experiments/{run['id']}"
            yield path
            if kind in ("experiment", "run"):
                [case] = get_json(f"{path}/test-cases", limit=1)["items"]
                yield f"{path}/test-cases?metric={quote(case['metrics'][0]['name'])}&sort=change"
                yield f"{path}/test-cases/{quote(case['id'], safe='')}"
            if kind == "experiment":
                yield from (f"{path}/grids/{role}" for role in ROLES)


def create_api_client(stack, workspace="default"):
    headers = {"Authorization": f"Bearer {stack['api_key']}"}
    return httpx.Client(base_url=f"{stack['url']}/api/v1/workspaces/{workspace}", headers=headers, timeout=None)


def time_pages(stack, workspace="default"):
    """Print each page's load time, and return the longest in seconds."""
    durations = []
    with create_api_client(stack, workspace) as api:
        for path in list_page_paths(lambda path, **query: api.get(path, params=query).raise_for_status().json()):
            started_at = time.perf_counter()
            page = api.get(f"{stack['url']}/w/{workspace}/{path}").raise_for_status()
            durations.append(time.perf_counter() - started_at)
            print(f"  {1000 * durations[-1]:6.0f} ms {len(page.content) >> 10:5} KB  page {path}")
    return max(durations)
