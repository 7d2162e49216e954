"""Starts a trace in the browser, as an officer does."""

import re


def trace_in_browser(page, values, metadata=None):
    """Trace from the form that the page shows, and return the trace's id. The trace may still be running."""
    page.get_by_label("Values to look for").fill("\n".join(values))
    pairs = [f"{name} = {value}" for name, value in (metadata or {}).items()]
    page.get_by_label("Only runs with this metadata").fill("\n".join(pairs))
    page.get_by_role("button", name="Trace", exact=True).click()
    page.wait_for_url(re.compile("/compliance/traces/trace_"))
    return page.url.split("/")[-2]
