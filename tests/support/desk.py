"""Helpers for tests in which a request changes while a reviewer is at work on it."""

from django.utils import timezone
from playwright.sync_api import expect

from apps.approvals.models import Approval

# Typed as keys, this would move to the next request, widen its scope to the project, and approve it.
SENTENCE = "just so it is said: ask david"


def decide_first(cast, handle):
    assert cast.admin.decide(handle.pending()).status_code == 200


def expire(cast, handle):
    Approval.objects.filter(run_id=handle.id).update(expires_at=timezone.now())


def stop(cast, handle):
    assert cast.operator.post(f"/runs/{handle.id}/stop", reason="It is not needed").is_success


def delete(cast, handle):
    handle.owner.sessions.delete(handle.id)


def asking(cast, *commands, **options):
    """Start a run for each command, and wait until each asks, so that the inbox lists them in this order."""
    handles = []
    for command in commands:
        handles.append(cast.owner.start(f"!{command}", **options))
        handles[-1].pending()
    return handles


def approve_button(page):
    return page.get_by_role("button", name="Approve", exact=True)


def wait_until_ready(page, command):
    expect(page.locator(".subject")).to_have_text(command)
    expect(approve_button(page)).to_be_enabled()


def scroll_to(locator):
    """The page hears of a scroll only with its next frame. Until then, it takes a button to have moved by itself."""
    locator.evaluate("element => element.scrollIntoViewIfNeeded()")
    locator.page.evaluate("new Promise(requestAnimationFrame)")


def settled_button(page, name="Approve"):
    """Wait until the button can decide. The end of a rehearsal holds it, and a click in that moment does nothing."""
    button = page.get_by_role("button", name=name, exact=True)
    expect(button).to_be_visible()
    expect(page.locator("[data-rehearsing]")).to_have_count(0)
    scroll_to(button)
    expect(button).to_be_enabled()
    return button


def centre_of(locator):
    scroll_to(locator)
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def decisions_sent(page):
    """Return a list that collects the address of each decision that the page sends."""
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    return sent
