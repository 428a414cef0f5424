"""`keys create`, `keys list` and `keys revoke`."""

import sys
from urllib.parse import quote

from rematch.client import Client
from rematch.output.terminal import add_text_row, create_console, create_table, format_local_time
from rematch_contracts.http.api_keys import ApiKey, CreatedApiKey
from rematch_contracts.http.views import Page


def create_key(*, name: str, level: str, as_json: bool, workspace: str | None) -> None:
    client = Client.connect(workspace)
    client.create_workspace()
    response = client.request("POST", "keys", json={"name": name, "level": level})
    api_key = CreatedApiKey.model_validate_json(response.content)
    print(api_key.model_dump_json(indent=2) if as_json else api_key.key)
    print(f"The {api_key.level} key {api_key.id} of {client.workspace} is shown only this once.", file=sys.stderr)


def list_keys(*, as_json: bool, workspace: str | None) -> None:
    page = Client.connect(workspace).get(Page[ApiKey], "keys")
    if as_json:
        return print(page.model_dump_json(indent=2))
    table = create_table("Id", "Name", "Level", "Created")
    for api_key in page.items:
        add_text_row(table, api_key.id, api_key.name, api_key.level, format_local_time(api_key.created_at))
    return create_console().print(table)


def revoke_key(*, key_id: str, as_json: bool, workspace: str | None) -> None:
    Client.connect(workspace).request("DELETE", f"keys/{quote(key_id, safe='')}")
    print(f"Revoked the key {key_id}.", file=sys.stderr)
