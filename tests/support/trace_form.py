"""Starts a trace in the browser, as an officer does."""

import re

from playwright.sync_api import expect


def trace_in_browser(page, values, metadata=None):
    """Trace from the form that the page shows, and return the trace's id. The trace may still be running."""
    page.get_by_label("Values to look for").fill("\n".join(values))
    pairs = [f"{name} = {value}" for name, value in (metadata or {}).items()]
    page.get_by_label("Only runs with this metadata").fill("\n".join(pairs))
    page.get_by_role("button", name="Preview the trace").click()
    expect(page.get_by_role("heading", name="What the trace will look for")).to_be_visible()
    keep_whole = page.get_by_label("No, each is one value")
    if keep_whole.count():  # a value has a comma
        keep_whole.check()
        expect(page.get_by_text("Needs your answer")).to_have_count(0)
    return start_previewed_trace(page)


def start_previewed_trace(page):
    page.get_by_role("button", name="Start the trace").click()
    page.wait_for_url(re.compile("/compliance/traces/trace_"))
    return page.url.split("/")[-2]
