"""Debian's Chromium under Playwright, with no way to anything but loopback."""

import shutil
from contextlib import contextmanager

from harness import PATIENCE
from playwright.sync_api import expect, sync_playwright

# Chromium sends loopback past any proxy, and all else to this closed port.
FLAGS = [
    "--proxy-server=http://127.0.0.1:9",
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
TIMEOUT_MS = 60_000 * PATIENCE


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


class Console:
    """A page of the console in a profile of its own. `faults` has what no test expects."""

    def __init__(self, browser, **options):
        self.context = browser.new_context(
            **{"viewport": {"width": 1280, "height": 760}, "locale": "en-GB"} | options
        )
        self.context.set_default_timeout(TIMEOUT_MS)
        self.page = self.context.new_page()
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(error.stack or str(error)))
        self.page.on("console", self.note)

    def note(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def sign_in(self, ramet, **options):
        link = ramet("ui", **options)
        self.origin = link.partition("/ui/")[0]
        self.page.goto(link)
        expect(self.button("Sign out")).to_be_visible()
        return self

    def go(self, place):
        self.page.goto(f"{self.origin}/ui/#/{place}")

    def item(self, name):
        """A row or a tile of the tree, by what a screen reader says of it."""
        return self.page.get_by_role("treeitem", name=name, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def tab(self, name):
        self.page.get_by_role("navigation", name="Tabs").get_by_role("link", name=name).click()
        return self.page.locator(".tab")

    def answer(self, button, **fields):
        """Fills the open dialog, presses this button, and waits until the dialog has gone."""
        dialog = self.page.get_by_role("dialog")
        for field, value in fields.items():
            dialog.locator(f"[name={field}]").fill(value)
        dialog.get_by_role("button", name=button, exact=True).click()
        expect(dialog).to_have_count(0)

    def type(self, line):
        self.page.locator(".xterm").click()
        self.page.keyboard.type(f"{line}\n")

    def await_on_terminal(self, text):
        self.button("Show as text").click()
        expect(self.page.locator(".transcript")).to_contain_text(text)
        self.button("Show as text").click()
