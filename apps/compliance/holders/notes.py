"""The names, reasons and notes that people type outside runs. Erasing one blanks it."""

from typing import Any

from django.db.models import Q, QuerySet
from django.urls import reverse

from apps.accounts.models import ApiToken
from apps.audit.log import SYSTEM
from apps.backends.models import Waiver
from apps.compliance.data_map import NOBODY_NAMED
from apps.compliance.holders.interface import BLANK
from apps.compliance.holders.records import Record, RecordText, project_page
from apps.compliance.models import Clearing, DeletionRequest, Erasure, OutsideCopy, OutsideStore, Trace
from apps.notifications.models import Channel, Webhook
from apps.runs.models import EventKind, Halt, Run
from apps.runs.writer import writing
from apps.vault.models import Credential, Vault


def _vault_owner(vault: Vault) -> str:
    return vault.owner.username if vault.owner else NOBODY_NAMED


def _casework_of(rows: QuerySet[Any], trace: Trace) -> QuerySet[Any]:
    return rows.filter(project_ids__contained_by=trace.project_ids)


VAULT = Record(
    Vault,
    name=lambda row: f"the vault {row.name or row.id}",
    home_url=lambda row: reverse("vault", args=[row.project.slug, row.id]),
    owner=_vault_owner,
    owner_id=lambda row: row.owner_id,
)
CREDENTIAL = Record(
    Credential,
    name=lambda row: f"the credential {row.name or row.id}",
    home_url=lambda row: reverse("credential", args=[row.vault.project.slug, row.vault_id, row.id]),
    owner=lambda row: _vault_owner(row.vault),
    owner_id=lambda row: row.vault.owner_id,
    project_ids=lambda row: [row.vault.project_id],
    covered=lambda rows, trace: rows.filter(vault__project_id__in=trace.project_ids).select_related("vault"),
)
API_TOKEN = Record(
    ApiToken,
    name=lambda row: f"a token of {row.user.username}",
    owner=lambda row: row.user.username,
    owner_id=lambda row: row.user_id,
)
CHANNEL = Record(Channel, name=lambda row: "a channel for notifications", home_url=project_page("notifications"))
WEBHOOK = Record(Webhook, name=lambda row: f"the webhook endpoint {row.id}")
WAIVER = Record(
    Waiver,
    name=lambda row: f"a waiver for the backend {row.backend}",
    home_url=lambda row: reverse("backend", args=[row.project.slug, row.backend]),
    owner=lambda row: row.admin.username,
    owner_id=lambda row: row.admin_id,
)
RUN_WITH_WAIVERS = Record(
    Run,
    name=lambda row: f"the run {row.id}",
    home_url=lambda row: reverse("run", args=[row.id]),
    owner=lambda row: row.owner.username,
    owner_id=lambda row: row.owner_id,
    covered=lambda rows, trace: (
        rows.filter(project_id__in=trace.project_ids).exclude(waivers=[]).only("project_id", "owner_id", "waivers")
    ),
)
HALT = Record(
    Halt,
    name=lambda row: "Stop everything",
    home_url=lambda row: reverse("console"),
    owner=lambda row: row.actor_name,
    owner_id=lambda row: row.actor_id,
    project_ids=lambda row: [row.project_id] if row.project_id else [],
    covered=lambda rows, trace: rows.filter(Q(project_id__in=trace.project_ids) | Q(project=None)),
)
OUTSIDE_STORE = Record(
    OutsideStore, name=lambda row: f"the outside store {row.name}", home_url=project_page("project_data")
)
# A trace passes over its own request, whose closing takes the traced values out of its reference and its note.
REQUEST = Record(
    DeletionRequest,
    name=lambda row: f"the deletion request {row.reference}",
    home_url=lambda row: reverse("deletion_request", args=[row.id]),
    owner=lambda row: row.owner.username,
    owner_id=lambda row: row.actor_id,
    project_ids=lambda row: row.project_ids,
    covered=lambda rows, trace: _casework_of(rows, trace).exclude(id=trace.request_id),
)
ERASURE = Record(
    Erasure,
    name=lambda row: f"the erasure {row.id}",
    home_url=lambda row: reverse("erasure", args=[row.id]),
    owner=lambda row: row.actor_name,
    owner_id=lambda row: row.actor_id,
    project_ids=lambda row: row.project_ids,
    covered=lambda rows, trace: _casework_of(rows, trace).exclude(actor_id=SYSTEM.id).defer("receipt"),
)
OUTSIDE_COPY = Record(
    OutsideCopy,
    name=lambda row: f"an outside copy of the erasure {row.erasure_id}",
    home_url=lambda row: reverse("erasure", args=[row.erasure_id]),
    owner=lambda row: row.signed_off_by,
    project_ids=lambda row: row.erasure.project_ids,
    covered=lambda rows, trace: rows.filter(erasure__project_ids__contained_by=trace.project_ids),
)
CLEARING = Record(
    Clearing,
    name=lambda row: f"a clearing in the deletion request {row.request.reference}",
    home_url=lambda row: reverse("deletion_request", args=[row.request_id]),
    owner=lambda row: row.actor_name,
    project_ids=lambda row: row.request.project_ids,
    covered=lambda rows, trace: rows.filter(request__project_ids__contained_by=trace.project_ids),
)


class WaiversOfRun(RecordText):
    """A run's copy of the reasons for its waivers. They are an admin's words, so the run needn't go with them."""

    def read(self, row: Run) -> object:
        return [waiver["reason"] for waiver in row.waivers]

    def why_kept(self, row: Run) -> str:
        return "The run is under a legal hold. Release that, and this text can be erased." if row.is_held else ""

    def write_blank(self, row: Run) -> None:
        with writing(row.id) as writer:
            writer.run.waivers = [{**waiver, "reason": BLANK} for waiver in writer.run.waivers]
            writer.emit(EventKind.RUN_CHANGED)


class ReasonOfHalt(RecordText):
    def why_kept(self, row: Halt) -> str:
        if row.project_id:
            return ""
        return "It covers every project, so it can't be erased here. It is deleted when an operator lifts the stop."


NOTES = (
    RecordText(VAULT, "name"),
    RecordText(VAULT, "metadata", blank={}),
    RecordText(CREDENTIAL, "name"),
    RecordText(CREDENTIAL, "metadata", blank={}),
    RecordText(API_TOKEN, "label"),
    RecordText(CHANNEL, "label"),
    RecordText(WEBHOOK, "name"),
    RecordText(WAIVER, "reason"),
    WaiversOfRun(RUN_WITH_WAIVERS, "waivers", "waivers' reasons"),
    ReasonOfHalt(HALT, "reason"),
    RecordText(OUTSIDE_STORE, "name"),
    RecordText(OUTSIDE_STORE, "owner"),
    RecordText(OUTSIDE_STORE, "advice"),
    RecordText(OUTSIDE_STORE, "categories"),
    RecordText(OUTSIDE_STORE, "readers"),
    RecordText(OUTSIDE_STORE, "region"),
    RecordText(OUTSIDE_STORE, "retention"),
    RecordText(REQUEST, "reference"),
    RecordText(REQUEST, "note", "closing note"),
    RecordText(ERASURE, "reason"),
    RecordText(OUTSIDE_COPY, "note", "sign-off note"),
    RecordText(CLEARING, "note"),
)
