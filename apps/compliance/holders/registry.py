"""Every kind of thing that a hit can be in. Pages and erasures treat them alike, through `Holder`."""

import re
from collections import defaultdict
from collections.abc import Iterable

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.compliance.holders import content
from apps.compliance.holders.interface import Holder, Kind
from apps.compliance.holders.kept import KEPT
from apps.compliance.holders.notes import NOTES
from apps.compliance.holders.policies import POLICIES
from apps.compliance.models import Hit, officers_projects
from apps.compliance.stores.registry import STORES_BY_NAME
from apps.core.errors import NotFound
from apps.runs.selectors import get_run

RUNS = content.Runs()
OUTSIDE_RUNS: tuple[Kind, ...] = (
    content.Uploads(),
    content.Templates(),
    content.SavedAgents(),
    *NOTES,
    *POLICIES,
    *KEPT,
)
_KINDS_BY_PREFIX = {kind.prefix: kind for kind in (RUNS, *OUTSIDE_RUNS)}
_HOLDER_ID = re.compile(r"(?P<prefix>[a-z_.]{1,40}_)[0-9a-f]{1,27}")
# The stores that hold nothing of a run, and that no erasure changes
_OTHER_STORE_LABELS = {"settings": "Settings", "accounts": "Accounts", "receipts": "Receipts"}


def kind_of(holder_id: str) -> Kind | None:
    match = _HOLDER_ID.fullmatch(holder_id)
    return _KINDS_BY_PREFIX.get(match["prefix"]) if match else None


def describe(ids: Iterable[str]) -> dict[str, Holder]:
    """Return the holders by id, in the given order, without those that are gone. This checks nobody's access."""
    ids = list(dict.fromkeys(ids))
    ids_by_kind: dict[Kind, list[str]] = defaultdict(list)
    for holder_id in ids:
        if kind := kind_of(holder_id):
            ids_by_kind[kind].append(holder_id)
    found = {holder.id: holder for kind, its_ids in ids_by_kind.items() for holder in kind.describe(its_ids)}
    return {holder_id: found[holder_id] for holder_id in ids if holder_id in found}


def describe_for(access: Access, ids: Iterable[str]) -> list[Holder]:
    """Return the holders, or refuse them all if the caller is not an officer for one.

    An officer can't otherwise read all records, so a record's text is theirs to see only once a trace has found it.
    """
    project_ids = officers_projects(access)
    ids = list(dict.fromkeys(ids))
    holders = describe(ids)
    own_hits = Hit.objects.filter(holder_id__in=list(holders), trace__project_ids__contained_by=project_ids)
    traced_ids = set(own_hits.values_list("holder_id", flat=True))
    for holder_id in ids:
        holder = holders.get(holder_id)
        kind = kind_of(holder_id)
        is_theirs = holder is not None and set(holder.project_ids) <= set(project_ids)
        if kind is RUNS and not is_theirs:
            access.require(get_run(access, holder_id).project_id, Role.COMPLIANCE)
        if not is_theirs or (is_record_text(holder_id) and holder_id not in traced_ids):
            noun = "file" if holder_id.startswith(content.Uploads.prefix) else "run, upload or traced record"
            raise NotFound(f"There is no {noun} '{holder_id}'.")
    return list(holders.values())


def blank(ids: list[str]) -> None:
    """Blank these texts in their records, and delete the hits in them. Call this in a transaction."""
    for holder_id in ids:
        kind = kind_of(holder_id)
        assert kind is not None
        kind.blank(holder_id)
    Hit.objects.filter(holder_id__in=ids).delete()


def is_record_text(holder_id: str) -> bool:
    """Return whether the holder is a text in a record, which has no key of its own."""
    return "." in holder_id


def store_label(name: str) -> str:
    return _OTHER_STORE_LABELS.get(name) or STORES_BY_NAME[name].label
