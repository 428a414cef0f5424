import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

CHROMIUM_OPTIONS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]

expect.set_options(timeout=60_000)


@pytest.fixture
def browser(system):
    """Function-scoped, since Playwright runs the thread's event loop while it is open."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_OPTIONS)
        yield browser
        browser.close()


@pytest.fixture
def page(project, browser):
    """A signed-in page. A script error, CSP violation, external request or HTTP 500 fails the test."""
    page, errors = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.set_default_timeout(60_000)

    def on_console_message(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def on_request(request):
        if not request.url.startswith(project.system.url):
            errors.append(request.url)

    def on_response(response):
        if response.status == 500:
            errors.append(response.url)

    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", on_console_message)
    page.on("request", on_request)
    page.on("response", on_response)
    page.goto(project.client.create_sign_in_link())
    yield page
    assert errors == [], f"The page reported errors: {errors}"


@pytest.fixture
def assert_accessible(page):
    def check_page(page=page):
        violations = Axe().run(page).response["violations"]
        serious_violations = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
        assert [(violation["id"], violation["nodes"][0]["html"]) for violation in serious_violations] == [], page.url

    return check_page
