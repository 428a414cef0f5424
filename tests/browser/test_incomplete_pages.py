from playwright.sync_api import expect

from tests.browser.steps import open_dialog, open_page, submit_dialog
from tests.support.tool_recordings import build_agent, build_recording


def test_the_form_leaves_the_mode_at_its_default_and_the_page_shows_the_turns_played(page, project, models):
    project.write_cases(map(build_recording, range(4)))
    project.preview(models.add(build_agent({0})).build_side("new"), "recorded")
    open_page(page, project, "new")
    page.get_by_label("Gates").fill('[{"metric": "correct", "never": false}]')
    expect(page.locator(".account")).to_contain_text("No gate passes until a replay mode is named")

    page.get_by_role("combobox", name="Mode").select_option(label="First message")
    expect(page.locator(".account")).to_contain_text("FIRST_USER_MESSAGE plays 4 of 12 recorded turns (33%)")
    page.get_by_role("combobox", name="Mode").select_option(label="All messages")
    expect(page.locator(".account")).not_to_contain_text("FIRST_USER_MESSAGE")
    page.get_by_role("button", name="Start").click()

    expect(page.get_by_role("region", name="Candidate")).to_contain_text("10 of 12 recorded turns played (83%)")
    expect(page.get_by_role("region", name="Gates")).to_contain_text("No result exists for 1 diverged conversation")
    expect(page.get_by_role("row", name="Diverged i")).to_contain_text("25%")
    expect(page.locator("#case-q0")).to_contain_text("1 → diverged")


def test_an_evaluator_can_opt_in_to_diverged_conversations(page, project):
    open_page(page, project, "metrics")
    submit_dialog(page, open_dialog(page, "Add code"), Name="default")
    dialog = open_dialog(page, "Add code")
    dialog.get_by_role("combobox", name="If a replay diverges").select_option(label="Score it")
    submit_dialog(page, dialog, Name="opted_in")

    assert len({entry["version"] for entry in project.get("evaluators")["items"]}) == 2
