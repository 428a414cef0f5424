from urllib.parse import quote, unquote

from playwright.sync_api import expect

from rematch_projection.web import pages
from tests.benchmarks.pages import list_page_paths
from tests.browser.steps import click_navigation_link, open_dialog, open_page
from tests.support.project import build_case

MARKUP = '<img src=x onerror="alert(1)"><script>alert(1)</script>'
ACTIVE_CONTENT_SELECTOR = "body img:not(.brand img), body script, body a[href^=javascript]"


def populate_with_markup(project, models):
    """Create a run of every kind, with `MARKUP` in every user-supplied text. Return the Experiment's results."""
    answer = f"{MARKUP} ![a]({project.system.url}/a.png) [b](javascript:alert(1))\n\n| a |\n|--:|\n| *c* |"
    messages = [{"role": "user", "content": MARKUP}, {"role": "assistant", "content": answer}]
    span = {"trace_id": "t", "id": "s", "name": MARKUP, "start": 0, "end": 1, "attributes": {MARKUP: MARKUP}}
    test_case = {
        "id": MARKUP,
        "tags": [MARKUP],
        "messages": messages,
        "expected": MARKUP,
        "setup": f"print({MARKUP!r})",
    }
    test_case |= {"source": {"pipeline": MARKUP}, "spans": [span], "turn_facts": [{"trace_id": "t"}]}
    project.post("imports", {"dataset": MARKUP, "test_cases": [test_case]}).raise_for_status()

    def build_side(order):
        calls = [{"name": "greet"}, {"name": "find", "arguments": {"order": order}, "result": MARKUP}]
        model = models.add(lambda call: models.json({"answer": answer, "tool_calls": calls}))
        return {"pipeline": MARKUP, "version": f"{MARKUP}{order}", "description": MARKUP, "http": {"url": model.url}}

    source = f"def label(*_): return {MARKUP!r}, {MARKUP!r}\ndef broken(*_): raise ValueError({MARKUP!r})"
    label_metric, failing_metric = project.write_metrics(source, "label", "broken")
    results = project.compare(
        build_side(1),
        build_side(2),
        name=MARKUP,
        dataset=MARKUP,
        metrics=[label_metric | {"name": MARKUP}, failing_metric],
    )
    replay_fields = {"dataset": MARKUP, "pipeline": {"pipeline": MARKUP, "version": f"{MARKUP}1"}}
    for path, body in {
        "runs": {"name": MARKUP, "metric_group": MARKUP},
        "trials": {"evaluator": MARKUP, "dataset": MARKUP},
        "replay-suites": replay_fields | {"name": MARKUP},
        "replays": replay_fields | {"test_case": MARKUP},
    }.items():
        project.wait_for_results(project.post(path, body).raise_for_status().json()["result"]["experiment"])
    return results


def test_every_page_shows_markup_as_text_is_accessible_and_fits_a_phone(page, project, models, assert_accessible):
    populate_with_markup(project, models)
    paths = list(list_page_paths(project.get))
    visited_paths = [f"/w/default/{unquote(path.partition('?')[0])}" for path in paths]
    routes = [route for route in pages.router.routes if "GET" in route.methods]
    assert [route.path for route in routes if not any(map(route.path_regex.match, visited_paths))] == []

    for path in [*paths, f"datasets/absent{quote(MARKUP)}"]:
        open_page(page, project, path)
        expect(page.locator("[data-frame]:not(:has(.rows))")).to_have_count(0)
        assert MARKUP in page.locator("main").text_content() or path == "workspaces" or "=absent" in path, path
        assert page.locator(ACTIVE_CONTENT_SELECTOR).count() == 0, path
        page.evaluate("document.querySelectorAll('details:not([data-loads])').forEach((row) => (row.open = true))")
        for width, scheme in ((1280, "light"), (360, "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            assert_accessible()
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path


def test_previews_and_markdown_are_safe_and_the_first_differing_tool_call_is_marked(page, project, models):
    open_page(page, project, f"experiments/{populate_with_markup(project, models)['id']}")
    page.locator(".rows summary").click()
    expect(page.locator(".said em").first).to_have_text("c")
    assert page.locator(".differs summary code").all_inner_texts() == ['find({"order":1})', 'find({"order":2})']
    assert page.locator(ACTIVE_CONTENT_SELECTOR).count() == 0

    open_page(page, project, "new")
    expect(page.locator(".account")).to_contain_text(MARKUP)
    project.write_cases([build_case(MARKUP)])
    click_navigation_link(page, "Datasets")
    open_dialog(page, "Upload a file").get_by_label("Chat logs").set_input_files(project.path / "cases.jsonl")
    expect(page.locator(".example")).to_contain_text(MARKUP)
    assert page.locator(ACTIVE_CONTENT_SELECTOR).count() == 0
