"""Deletion requests, and things for their traces to find or to be unable to read."""

import html
from datetime import timedelta

from django.utils import timezone

from tests.support.history import History


def unreadable(mark=0):
    """Return a binary file of no known kind. Each mark gives other content."""
    return bytes([0, 1, 2, 3, 0xFE, 0xFF, 0, mark]) * 64


def write_unreadable(path, mark=0):
    """Return a command that writes `unreadable(mark)`."""
    return f"python3 -c \"open('{path}', 'wb').write(bytes([0, 1, 2, 3, 254, 255, 0, {mark}]) * 64)\""


def upload(cast, name, content):
    return cast.owner.sdk.files.create(file=(name, content), purpose="user_data").id


def add_runs(cast, count):
    """Add finished runs whose titles start with "Look into ticket", and return their ids."""
    history = History()
    at = timezone.now() - timedelta(minutes=5)
    ids = [history.add_run(project=cast.project, owner=cast.owner.user, at=at, commands=0) for _ in range(count)]
    history.flush()
    return sorted(ids)


class Case:
    """A new deletion request, worked on through the API."""

    def __init__(self, cast, reference="DSR-17"):
        self.officer = cast.officer
        opened = self.officer.post(
            "/deletion-requests", reference=reference, owner=self.officer.name, due_on="2030-01-01"
        )
        self.id = opened.json()["id"]
        self.path = f"/deletion-requests/{self.id}"
        self.page_path = f"/compliance/requests/{self.id}/"

    def trace(self, value=None, **fields):
        return self.officer.trace(value, request_id=self.id, **fields)

    def gaps(self):
        found = []
        while True:
            after = {"after": found[-1]["id"]} if found else {}
            page = self.officer.get(f"{self.path}/not-searched", **after)
            found += page["data"]
            if not page["has_more"]:
                return found

    def open_gaps(self):
        return [gap for gap in self.gaps() if not gap["clearing"]]

    def clear(self, note="Checked by hand", **choice):
        return self.officer.post(f"{self.path}/clearings", note=note, **choice)

    def sign_off(self, erasure, note="Done"):
        for copy in erasure["outside_copies"]:
            path = f"/erasures/{erasure['id']}/copies/{copy['id']}/sign-off"
            self.officer.post(path, note=note).raise_for_status()

    def close(self, note=""):
        return self.officer.post(f"{self.path}/close", note=note)

    def page(self, rest=""):
        reply = self.officer.web.get(self.page_path + rest)
        assert reply.status_code == 200
        return html.unescape(reply.text)
