"""One headless Chromium for all the report's tests."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.shared import absent


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, so it must stop before other modules' tests start theirs."""
    if not (program := shutil.which("chromium")):
        absent("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a page of a report from its folder. A console message, or a request that leaves it, fails the test."""
    contexts, complaints = [], []

    def open_page(store, name="index.html", top=None, **device):
        top = top or f"file://{store.files.path('report')}/"
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        page.requested = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("dialog", lambda dialog: (complaints.append("a script ran"), dialog.dismiss()))
        page.on(
            "request",
            lambda request: (page.requested if request.url.startswith(top) else complaints).append(request.url),
        )
        page.goto(top + name)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not complaints
