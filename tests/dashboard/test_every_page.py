"""Every page, with something on it: accessible in light and dark, and no wider than a phone."""

import os
import re
from pathlib import Path

import pytest

from apps.accounts.links import issue_link
from tests.support.accessibility import serious_faults
from tests.support.every_page import pages_of, unlisted

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)
def test_every_page_is_accessible_and_fits_a_phone(cast, gitea, upstream, visit):
    paths = [f"/{path}" for path in pages_of(cast, upstream, gitea)]
    signed_out = [
        "/accounts/login/",
        issue_link(user=cast.teammate.user, issuer=None).removeprefix(cast.url),
        "/missing/",
    ]
    assert unlisted([*paths, signed_out[0]]) == set()

    faults = {}
    folder = os.environ.get("SCREENSHOTS")
    widths = (1440, 390) if folder else (390,)  # the wide one is only for screenshots
    for page, addresses in ((visit(cast.admin, "/start/"), paths), (visit.open(cast.url), signed_out)):
        for path in addresses:
            page.set_viewport_size({"width": 1440, "height": 900})
            assert page.goto(cast.url + path).ok or path == "/missing/", path
            found = serious_faults(page)
            for width in widths:
                page.set_viewport_size({"width": width, "height": 900})
                if page.evaluate("document.documentElement.scrollWidth") > width:
                    found.append("too wide")
                if folder:
                    name = re.sub(r"\W+|_[0-9a-f]{27}|p[0-9a-f]{8}|token=.*", "-", path)
                    page.screenshot(path=Path(folder, f"{addresses.index(path)}{name}{width}.png"), full_page=True)
            if found:
                faults[path] = found
    assert faults == {}
