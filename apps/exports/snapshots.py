"""Listing the files of a snapshot. Their names come from the workspace, so artifact review applies to them."""

from apps.accounts.access import Access
from apps.core.text import well_formed
from apps.exports.workspace import require_export_allowed
from apps.lifecycle.ask_host.messages import Entry, Listing
from apps.runs.models import Run, Snapshot
from apps.runs.snapshots import read_index
from apps.vault.masking import known_secrets

MAX_LISTED = 200


def list_snapshot_files(*, access: Access, run: Run, snapshot: Snapshot, containing: str) -> Listing:
    require_export_allowed(access, run, "a snapshot's files", ".")
    secrets = known_secrets(run.project_id, run.owner_id)
    found: list[Entry] = []
    for path, entry in read_index(snapshot).items():
        if not entry.content or not path.startswith("workspace/") or "/.git/" in path:
            continue
        # The search is made on the masked name, so that it can't be used to guess a secret.
        shown_path = secrets.mask_text(well_formed(path.removeprefix("workspace/")))
        if containing.lower() not in shown_path.lower():
            continue
        if len(found) == MAX_LISTED:
            return Listing(entries=found, has_more=True)
        found.append(Entry(path=shown_path, kind="file", size=entry.content.size))
    return Listing(entries=found, has_more=False)
