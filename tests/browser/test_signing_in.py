import re

import httpx
from playwright.sync_api import expect

from rematch_runtime.secrets import sign_in_tokens


def test_sign_in_requires_a_valid_key_or_link_and_cross_site_writes_are_denied(
    browser, project, system, rematch, assert_accessible
):
    page = browser.new_page()
    for invalid_query in ("", "?pass=1.0", f"?pass={sign_in_tokens.issue_token(system.api_key, 'cookie')}"):
        assert page.goto(f"{system.url}/w/{project.workspace}/experiments{invalid_query}").status == 401
    assert_accessible(page)
    for api_key, expected_text in (("wrong", "missing or wrong"), (system.api_key, "No Experiments yet")):
        page.get_by_label("API key").fill(api_key)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text(expected_text)).to_be_visible()

    [cookie] = page.context.cookies()
    assert cookie["httpOnly"] is True
    assert cookie["sameSite"] == "Lax"
    assert system.api_key not in cookie["value"]
    with httpx.Client(
        base_url=system.url + project.base_path, cookies={cookie["name"]: cookie["value"]}
    ) as cross_site_client:
        assert "default-src 'none'" in cross_site_client.get("/datasets").headers["Content-Security-Policy"]
        assert cross_site_client.post("/datasets", json={"name": "d"}).status_code == 403
        preflight = cross_site_client.options("/datasets", headers={"Origin": "http://a.example"})
        assert "access-control-allow-origin" not in preflight.headers

    page.goto(re.search(r"http\S+pass=\S+", rematch("up").stdout)[0])
    expect(page.get_by_role("heading", name="Experiments", exact=True)).to_be_visible()
    assert "pass=" not in page.url
    assert browser.new_page().goto(rematch("open").stdout.strip()).status == 200
