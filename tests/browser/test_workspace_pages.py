from playwright.sync_api import expect

from tests.browser.steps import click_navigation_link, open_dialog, open_page, submit_dialog
from tests.support.project import build_case
from tests.support.spans import build_three_turn_spans, export_spans


def test_sessions_traces_scorecards_datasets_suites_and_workspaces(page, project, models, assert_accessible):
    project.preview(models.add("yes").build_side("v2"), models.add().build_side("v1"))
    export_spans(project, build_three_turn_spans())
    click_navigation_link(page, "Sessions")
    page.get_by_label("Search").fill("ANSWER 2")
    page.get_by_role("button", name="Apply").click()
    page.wait_for_url("**search=*")
    page.get_by_role("link", name="question 0").click()
    page.get_by_text("Trace · 2 spans").last.click()
    expect(page.locator("#drawer .span").last).to_be_visible()
    assert_accessible()
    page.keyboard.press("Escape")
    for _ in range(2):
        click_navigation_link(page, "Sessions")
        submit_dialog(page, open_dialog(page, "Score sessions"))
        expect(page.locator("#scorecards")).to_contain_text("1 session scored")
    expect(page.get_by_role("heading", name="Runs of Production")).to_be_visible()
    assert_accessible()

    click_navigation_link(page, "Sessions")
    submit_dialog(page, open_dialog(page, "Add to a Dataset"), Dataset="live")
    submit_dialog(page, open_dialog(page, "Edit"), Expected="007", Tags="a, b", Setup_script="print('ready')")
    [edited_case] = project.get("datasets/live/test-cases")["items"]
    assert edited_case["expected"] == "007"
    assert edited_case["tags"] == ["a", "b"]
    assert len(edited_case["turn_facts"]) == 3
    submit_dialog(page, open_dialog(page, "Replay"))
    page.get_by_text("Setup log").click()
    expect(page.get_by_text("ready", exact=True)).to_be_visible()
    click_navigation_link(page, "Replay Suites")
    submit_dialog(page, open_dialog(page, "New Replay Suite"))
    expect(page.locator("#heading")).to_contain_text("Finished")
    click_navigation_link(page, "Replay Suites")
    assert_accessible()
    open_page(page, project, "datasets/live")
    submit_dialog(page, open_dialog(page, "Remove"))
    expect(page.get_by_text("0 test cases")).to_be_visible()
    open_page(page, project, f"sessions/{project.get('sessions')['items'][0]['key']}")
    submit_dialog(page, open_dialog(page, "Erase"))
    expect(page.get_by_text("No session matches")).to_be_visible()

    page.get_by_role("link", name="Workspace").click()
    submit_dialog(page, open_dialog(page, "New workspace"), Name=f"{project.workspace}-2")
    page.get_by_role("link", name=f"{project.workspace}-2").click()
    expect(page.get_by_text("No Experiments yet")).to_be_visible()


def test_a_pipeline_of_each_provider_is_added_and_one_is_replayed_with_its_secret_and_erased(page, project, models):
    model = models.add()
    project.post("datasets", {"name": "cases", "test_cases": [build_case(0)]})
    click_navigation_link(page, "Pipelines")
    submit_dialog(
        page, open_dialog(page, "Save a secret"), Name="KEY", Only_for_this_address=model.url, Value="hunter2"
    )
    for provider, fields in {
        "Anthropic": {"Address": model.url, "Model": "m"},
        "Haystack": {"Hayhooks address": model.url, "Name in Hayhooks": "rag"},
        "a JSON API": {"Address": model.url, "Request template, as JSON": '{"text": "{{query}}"}'},
        "OpenAI-compatible": {"Address": model.url, "Model": "m", "Secret's name": "KEY"},
    }.items():
        submit_dialog(page, open_dialog(page, f"Add {provider}"), Pipeline=provider, Version="v1", **fields)
        expect(page.get_by_role("rowheader", name=provider)).to_be_visible()

    open_page(page, project, "datasets/cases")
    submit_dialog(page, open_dialog(page, "Replay"))
    expect(page.locator("#heading")).to_contain_text("Finished")
    assert [call.headers["Authorization"] for call in model.calls] == ["Bearer hunter2"]
    page.get_by_role("link", name="q0").click()
    submit_dialog(page, open_dialog(page, "Erase"))
    page.get_by_role("link", name="q0").click()
    expect(page.locator("#drawer")).to_contain_text("This conversation was erased")
