from playwright.sync_api import expect

from tests.browser.steps import open_page
from tests.support.models import build_error_response
from tests.support.project import build_case


def test_the_page_shows_missing_results_and_their_bounds(page, project, models):
    project.write_cases(build_case(index, "yes" if index < 4 else "no") for index in range(10))
    metrics = project.write_metrics(
        """
        def style(conversation, case):
            return {"said": conversation.answer, "right": None if case.id == "q0" else conversation.answer == "yes"}
        """,
        "style",
    )
    model = models.add(lambda call: build_error_response(400) if call.question == "9" else "yes")
    results = project.compare(model.build_side(), "recorded", metrics=metrics, repetitions=2)
    open_page(page, project, f"experiments/{results['id']}")

    expect(page.locator("#results")).to_contain_text("5 up, 0 down, 4 equal · standard error 18 pts")
    expect(page.locator("#notes")).to_contain_text("could be yes +50 to +60 pts, no -60 to -50 pts")
    expect(page.locator("#notes")).to_contain_text("could be from +0.56 to +0.67")
    expect(page.locator("#case-q9")).to_contain_text("right 0 → — Replay failed")
    expect(page.locator("#case-q1 .moved")).to_have_count(0)
    page.locator("#case-q0").click()
    expect(page.get_by_text("Candidate: 2 not applicable")).to_be_visible()

    page.get_by_label("From label").fill("no")
    page.get_by_label("To label").fill("yes")
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_role("heading", name="Test cases 5")).to_be_visible()
