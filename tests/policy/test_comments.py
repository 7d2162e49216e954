"""The policy's editor gives back the comments that were typed in its lists."""

import html
import re

TYPED = {
    "deny": "# Advertising\nbad.host  # it tracks people\nworse.host\n# old.host",
    "allow": "# Billing\napi.example.com  # for invoices",
    "hosts": "git.internal 10.0.0.5  # the old server",
    "protected_paths": "# Releases are made from here\n.github/workflows",
    "requests": "# Issues\nallow POST,PATCH git.example.com /issues/**  # for triage\ndeny * git.example.com /admin/**",
    "tools": "# None yet",
}


def test_comments_come_back_where_they_were_typed(cast):
    path = f"/projects/{cast.project}/policy/"
    needed = {"sandbox_mode": "workspace-write", "approval_policy": "on-request", "approval_timeout_seconds": 60}
    assert cast.admin.web.post(path, data=needed | TYPED).status_code == 302
    assert cast.admin.web.post(path, data=needed).status_code == 302  # This save leaves the lists out.
    page = cast.admin.web.get(path).text
    shown = {name: html.unescape(re.search(rf'name="{name}"[^>]*>\n([^<]*)', page)[1]) for name in TYPED}
    assert shown == TYPED
    assert cast.admin.get(path.rstrip("/"))["network"]["deny"] == ["bad.host", "worse.host"]
    assert "it tracks people" in cast.admin.web.get(f"{path}1/").text
