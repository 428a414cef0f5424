import asyncio
import re
import threading

from playwright.sync_api import expect

from tests.browser.steps import click_navigation_link, open_dialog, open_page, submit_dialog
from tests.support.models import build_error_response
from tests.support.project import CORRECT_METRIC, build_case
from tests.support.system import wait_until

PASS_REPLY = '{"rationale": "It is kind and exact.", "label": "pass"}'
FAIL_REPLY = '{"rationale": "It says no.", "label": "fail"}'


def build_judge_metric(model):
    return {"name": "good", "judge": {"prompt": "Good?", "labels": ["pass", "fail"], **model.build_endpoint()}}


def test_the_pages_alone_lead_from_an_empty_workspace_to_a_rationale(page, project, models, assert_accessible):
    candidate_model, baseline_model = models.add("yes **indeed**"), models.add("no")
    judge = models.add(lambda call: PASS_REPLY if "indeed" in call.question else FAIL_REPLY)
    expect(page.get_by_text("No Experiments yet")).to_be_visible()
    assert_accessible()
    page.get_by_role("link", name="Start one").click()
    expect(page.get_by_role("button", name="Start")).to_be_disabled()

    page.get_by_role("link", name="Add a Dataset").click()
    upload_dialog = open_dialog(page, "Upload a file")
    upload_dialog.get_by_label("Chat logs").set_input_files(project.path / "cases.jsonl")
    expect(upload_dialog.locator(".account")).to_contain_text("4 test cases")
    assert_accessible()
    submit_dialog(page, upload_dialog)
    assert_accessible()
    click_navigation_link(page, "Pipelines")
    for version, model in (("v1", baseline_model), ("v2", candidate_model)):
        submit_dialog(
            page,
            open_dialog(page, "Add OpenAI-compatible"),
            Pipeline="support",
            Version=version,
            Description=f"about {version}",
            Address=model.url,
            Model="m",
        )
    assert_accessible()
    click_navigation_link(page, "Metrics")
    submit_dialog(page, open_dialog(page, "Add a judge"), Name="good", Criterion="Good?", Address=judge.url, Model="m")
    submit_dialog(page, open_dialog(page, "Add code"), Name="mine")
    evaluator_dialog = open_dialog(page, "Add ready-made")
    evaluator_dialog.get_by_label("Kind").select_option("contains")
    submit_dialog(page, evaluator_dialog, Name="has it")
    group_dialog = open_dialog(page, "Save a Metric Group")
    for name in ("good", "mine", "has it"):
        group_dialog.get_by_label(name).check()
    submit_dialog(page, group_dialog, Name="quality")
    assert_accessible()

    click_navigation_link(page, "Experiments")
    page.get_by_role("link", name="New Experiment").click()
    expect(page.locator(".account")).to_contain_text("support v2: 4 to replay, 0 reused")
    assert_accessible()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#heading")).to_contain_text("Finished")
    expect(page.locator("#results")).to_contain_text("pass +4")
    expect(page.locator("#results")).to_contain_text("↑ +1")
    assert [page.locator(f"#results rect.{direction}").count() for direction in ("grew", "shrank")] == [1, 1]
    page.locator("#case-q2").click()
    expect(page.get_by_text("It is kind and exact.")).to_be_visible()
    expect(page.locator(".said strong mark")).to_have_text("indeed")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        assert_accessible()

    click_navigation_link(page, "Experiments")
    expect(page.locator("#list")).to_contain_text("about v2")
    click_navigation_link(page, "Metrics")
    trial_dialog = open_dialog(page, "Try", page.get_by_role("row", name="good").first)
    trial_dialog.get_by_label("Conversations").select_option(index=0)
    submit_dialog(page, trial_dialog)
    expect(page.get_by_text("The judge's exact prompt")).to_have_count(3)
    page.get_by_text("The judge's exact prompt").first.click()
    expect(page.get_by_text("You judge a conversation").first).to_be_visible()
    assert_accessible()


def test_an_invalid_start_shows_the_reason_and_a_rejected_start_keeps_the_form(page, project, models):
    project.preview(models.add().build_side("v2"), models.add().build_side("v1"))
    for name, size in (("empty", 0), ("large", 51), ("larger", 101)):
        project.post("datasets", {"name": name, "test_cases": [build_case(index) for index in range(size)]})
    project.post("metric-groups", {"name": "none", "evaluators": []})
    valid_choices = {"Dataset": "cases", "Metric Group": "test", "Candidate": "support v2", "Baseline": "support v1"}
    open_page(page, project, "new")

    def fill_form(changes, repetitions="1"):
        for label, option in (valid_choices | changes).items():
            page.get_by_role("combobox", name=label).select_option(label=option)
        page.get_by_label("Repetitions").fill(repetitions)

    for changes, repetitions, reason in [
        ({"Baseline": "support v2"}, "1", "Choose another version"),
        ({"Dataset": "empty"}, "1", "Add at least one test case"),
        ({"Metric Group": "none"}, "1", "Add at least one Evaluator"),
        ({"Baseline": "Recorded conversations"}, "1", "has a recorded reply"),
        ({"Dataset": "large"}, "100", "raise REMATCH_MAX_REPLAYS"),
        ({"Dataset": "larger"}, "100", "raise REMATCH_MAX_RESULTS"),
    ]:
        fill_form(changes, repetitions)
        expect(page.get_by_role("alert")).to_contain_text(reason)
        expect(page.get_by_role("button", name="Start")).to_be_disabled()

    fill_form({}, "0")
    expect(page.get_by_role("alert")).to_contain_text("repetitions")
    fill_form({})
    page.get_by_label("Name").fill("kept")
    expect(page.get_by_role("button", name="Start")).to_be_enabled()
    project.post("datasets", {"name": "cases"})
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("alert")).to_contain_text("is empty")
    expect(page.get_by_label("Name")).to_have_value("kept")


def test_auto_approve_is_blocked_without_a_guide(page, project, models):
    """Another test may have installed a guide, so this test disables it."""
    project.system.execute_sql("update coordinator.catalogue set current = false where workspace = 'guide'")
    project.preview(models.add().build_side("v2"), models.add().build_side("v1"))
    open_page(page, project, "new")

    page.get_by_role("combobox", name="Mode").select_option(label="First message, then auto-approve")

    expect(page.get_by_role("alert")).to_contain_text("rematch guide install")
    expect(page.get_by_role("button", name="Start")).to_be_disabled()


def test_the_page_follows_a_run_without_losing_scroll_or_open_rows_and_cancels_it(page, project, models):
    project.write_cases(map(build_case, range(20)))
    candidate_model, baseline_model = models.add("yes"), models.add("no")
    candidate_model.can_respond.clear()
    baseline_model.can_respond.clear()
    open_page(page, project, f"experiments/{project.start(candidate_model.build_side(), baseline_model.build_side())}")
    expect(page.locator("#case-q19")).to_contain_text("Not scored yet")
    page.locator("#case-q19").click()
    expect(page.get_by_text("No conversation.").first).to_be_visible()

    candidate_model.can_respond.set()

    expect(page.locator("#candidate")).to_contain_text("20 of 20 scored")
    expect(page.locator("#case-q19")).to_contain_text("→ 1")
    expect(page.locator("details[open] > #case-q19")).to_be_in_viewport()
    expect(page.locator("details[open] .said").last).to_contain_text("yes")
    submit_dialog(page, open_dialog(page, "Cancel"))
    expect(page.locator("#baseline")).to_contain_text("Cancelled")
    baseline_model.can_respond.set()


def test_each_experiment_action_works_from_the_page(page, project, models, assert_accessible):
    candidate_model = models.add(lambda call: build_error_response(400, "too long") if call.question == "0" else "yes")
    judge = models.add(lambda call: build_error_response(403) if '"user": "1"' in call.question else PASS_REPLY)
    baseline_model = models.add("no")
    results = project.compare(
        candidate_model.build_side("v2"),
        baseline_model.build_side("v1"),
        metrics=[CORRECT_METRIC, build_judge_metric(judge)],
    )
    project.post(
        "pipeline-versions", models.add("See [[q1]].").build_side("m") | {"pipeline": "AI-Summary", "default": True}
    )
    project.post("pipeline-versions", models.add("maybe").build_side("v3"))
    page.reload()
    page.get_by_text("⚠").hover()
    expect(page.get_by_role("tooltip")).to_contain_text("evaluations or cleanups failed")
    page.get_by_role("link", name="test", exact=True).click()
    expect(page.locator("#candidate")).to_contain_text("1 evaluation failed")
    page.get_by_label("With errors").check()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".rows > details")).to_have_count(2)
    assert_accessible()
    candidate_model.answer, judge.answer = lambda call: "yes", lambda call: PASS_REPLY

    def run_action(button, expected_text, within=None):
        dialog = open_dialog(page, button, within)
        expect(dialog).to_contain_text(expected_text)
        submit_dialog(page, dialog)
        expect(page.locator("#heading")).to_contain_text("Finished")

    run_action("Retry failed replays", "1 replay")
    run_action("Rerun failed evaluations", "2 evaluations (good)")
    expect(page.get_by_text("⚠")).to_have_count(0)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    assert download.value.suggested_filename.endswith(".xlsx")
    run_action("AI Summary", "is sent the results")
    expect(page.locator("#summary").get_by_role("link", name="q1")).to_have_attribute(
        "href", re.compile("^/w/.*/test-cases/q1$")
    )
    run_action("Rescore", "16 evaluations")
    expect(page.locator("#summary")).to_contain_text("Stale")
    run_action("Change", "4 replays", page.locator("#candidate"))
    expect(page.locator("#candidate")).to_contain_text("v3")
    submit_dialog(page, open_dialog(page, "Rename"), Name="better")
    expect(page.get_by_role("heading", name="better")).to_be_visible()
    page.locator("#baseline").get_by_role("link", name="Scoring grid").click()
    page.get_by_role("link", name="q3").click()
    expect(page.locator("#drawer")).to_contain_text("Assistant")
    assert_accessible()
    open_page(page, project, f"experiments/{results['id']}")
    submit_dialog(page, open_dialog(page, "Delete"))
    expect(page.get_by_text("No Experiments yet")).to_be_visible()


def test_only_applicable_actions_are_offered(page, project, models):
    can_finish = threading.Event()

    async def build_reply(call):
        if call.question == "0":
            return build_error_response(400)
        await asyncio.to_thread(can_finish.wait, 180)
        return "late"

    candidate_model = models.add(build_reply)
    experiment_id = project.start(candidate_model.build_side("v2"), models.add("no").build_side("v1"))
    wait_until(lambda: project.get(f"experiments/{experiment_id}")["candidate"]["failed"])
    project.run_action(experiment_id, "cancel")
    can_finish.set()

    def open_change_dialog(role):
        open_page(page, project, f"experiments/{experiment_id}")
        return open_dialog(page, "Change", page.locator(f"#{role}"))

    expect(open_change_dialog("candidate").get_by_role("link", name="Add a pipeline version")).to_be_visible()
    expect(open_change_dialog("baseline").locator("option")).to_have_text(["Choose…", "Recorded conversations"])
    expect(page.locator("#heading")).not_to_contain_text("Retry")  # A cancelled side is continued instead.
    project.post("pipeline-versions", models.add().build_side("v3"))
    project.post("pipeline-versions", models.add().build_side("v1") | {"pipeline": "other"})
    dialog = open_change_dialog("candidate")
    expect(dialog.locator("option")).to_have_text(["other v1", "support v3"])
    expect(dialog.locator("option:checked")).to_have_text("support v3")
    expect(dialog).to_contain_text("4 replays")


def test_an_empty_select_links_to_the_page_that_adds_an_option(page, project):
    for link, heading in [
        ("Add a Dataset", "Datasets"),
        ("Add a Metric Group", "Evaluators"),
        ("Add a pipeline version", "Pipelines"),
    ]:
        open_page(page, project, "new")
        page.get_by_role("link", name=link).first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(heading)


def test_test_cases_are_sorted_filtered_and_paged_without_leaving_the_page(page, project, models):
    project.write_cases(build_case(index, tags=["odd"] if index % 2 else []) for index in range(30))
    candidate_model = models.add(lambda call: "no" if call.question in ("27", "28") else "yes")
    [answer_metric] = project.write_metrics("def said(conversation, case): return conversation.answer", "said")
    results = project.compare(candidate_model.build_side(), models.add("yes").build_side(), metrics=[answer_metric])
    open_page(page, project, f"experiments/{results['id']}")
    case_ids = page.locator(".rows summary > b")

    page.get_by_role("link", name="Next page").click()
    expect(case_ids).to_have_text([f"q{index}" for index in range(25, 30)])
    page.locator("#results").get_by_role("link", name="said").click()
    expect(case_ids).to_have_count(25)
    expect(case_ids.first).to_have_text("q27")
    for fields, expected_ids in [({"From label": "yes", "To label": "no"}, ["q27", "q28"]), ({"Tag": "odd"}, ["q27"])]:
        for label, value in fields.items():
            page.get_by_label(label).fill(value)
        page.get_by_role("button", name="Apply").click()
        expect(case_ids).to_have_text(expected_ids)
    expect(page.locator("#results")).to_be_visible()


def test_every_turn_and_repetition_of_a_long_conversation_can_be_reached(page, project, models):
    project.write_cases(
        [build_case(0, *(text for turn in range(1, 5) for text in ("old " * 1500, str(turn))), "the end")]
    )
    candidate_model = models.add(lambda call: f"turn {call.question} " + "new " * 1500)
    results = project.compare(candidate_model.build_side(), "recorded", replay="ALL_USER_MESSAGES", repetitions=2)
    open_page(page, project, f"experiments/{results['id']}")

    page.locator("#case-q0").click()
    expect(page.get_by_text("differs throughout")).to_have_count(6)
    expect(page.locator(".said mark")).to_have_count(0)
    page.get_by_role("link", name="Repetition 2").click()
    expect(page.locator(".tabs [aria-current]")).to_have_text("Repetition 2")
    page.get_by_role("link", name="2 more turns").click()

    expect(page.locator(".turn").filter(has_text="the end")).to_contain_text("turn 4")
    expect(page.locator(".tabs [aria-current]")).to_have_text("Repetition 2")
    expect(page.locator("#results")).to_be_visible()


def test_a_recorded_baseline_has_a_grid_for_each_source_pipeline(page, project, models):
    sources = [("shop", "yes"), ("shop", "yes"), ("bank", "no")]
    cases = [build_case(index, reply, source={"pipeline": name}) for index, (name, reply) in enumerate(sources)]
    project.post("datasets", {"name": "mixed", "test_cases": cases})
    results = project.compare(models.add().build_side(), "recorded", dataset="mixed")
    open_page(page, project, f"experiments/{results['id']}/grids/baseline")

    for source, value in [("shop", "1"), ("bank", "0"), ("All sources", "0.6667")]:
        page.get_by_role("link", name=source).click()
        expect(page.get_by_role("row", name="correct").get_by_role("cell").first).to_have_text(value)


def test_the_page_shows_gates_and_an_early_stop_and_can_continue(page, project, models, assert_accessible):
    project.write_cases(map(build_case, range(200)))
    project.preview(models.add("no").build_side("v2"), models.add("yes").build_side("v1"))
    open_page(page, project, "new")
    page.get_by_label("Candidate").select_option(label="support v2")
    page.get_by_label("Baseline").select_option(label="support v1")
    page.get_by_label("Gates").fill('[{"metric": "corect", "max_drop": 0.02}]')
    expect(page.get_by_role("alert")).to_contain_text("Choose from: 'correct'")
    page.get_by_label("Gates").fill('[{"metric": "correct", "max_drop": 0.02}]')
    page.get_by_label("Stop early").select_option("true")
    page.get_by_role("button", name="Start").click()
    gates = page.get_by_role("region", name="Gates")
    expect(gates).to_contain_text("Hold: a gate failed.")
    expect(gates).to_contain_text("correct: drop of at most 0.02")
    expect(page.get_by_text("Stopped after 16 of 200 test cases, since every gate was settled.")).to_be_visible()
    assert_accessible()
    submit_dialog(page, open_dialog(page, "Continue"))
    expect(page.get_by_role("region", name="Candidate")).to_contain_text("200 of 200 scored")
    expect(page.get_by_text("Stopped after")).to_have_count(0)
