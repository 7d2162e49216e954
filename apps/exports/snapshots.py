"""Letting out the names of a snapshot's files."""

from itertools import islice

from apps.accounts.access import Access
from apps.core.text import well_formed
from apps.exports.workspace import pass_the_gate
from apps.lifecycle.ask_host.messages import Entry, Listing
from apps.runs.models import Run, Snapshot
from apps.runs.snapshots import read_index
from apps.vault.selectors import known_secrets

MAX_LISTED = 200


def files_in(*, access: Access, run: Run, snapshot: Snapshot, containing: str) -> Listing:
    pass_the_gate(access, run, "a snapshot's files", ".")
    mask = known_secrets(run.project_id).mask_text
    files = (
        Entry(path=mask(well_formed(path.removeprefix("workspace/"))), kind="file", size=entry.content.size)
        for path, entry in read_index(snapshot).items()
        if entry.content and path.startswith("workspace/") and "/.git/" not in path
    )
    found = list(islice((each for each in files if containing.lower() in each.path.lower()), MAX_LISTED + 1))
    return Listing(entries=found[:MAX_LISTED], has_more=len(found) > MAX_LISTED)
