"""User interactions that the browser tests share."""


def click_navigation_link(page, name):
    page.get_by_role("navigation", name="Main").get_by_role("link", name=name).click()
    page.wait_for_load_state()


def open_page(page, project, path):
    page.goto(f"{project.system.url}/w/{project.workspace}/{path}")


def open_dialog(page, button, within=None):
    (within or page).get_by_role("button", name=button, exact=True).first.click()
    return page.locator("dialog[open]").last


def submit_dialog(page, dialog, **fields):
    for label, value in fields.items():
        dialog.get_by_label(label.replace("_", " "), exact=True).fill(value)
    with page.expect_navigation():
        dialog.locator(".buttons button").click()
