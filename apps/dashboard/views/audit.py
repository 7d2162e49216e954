"""Reading, exporting and verifying the audit log."""

from django import forms
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from apps.accounts.access import readable_audit
from apps.audit import tree
from apps.audit.verification import verify as verify_log
from apps.core.downloads import attachment_headers
from apps.core.paging import paginate
from apps.core.text import decode_text_file
from apps.dashboard.forms import Day, Form, Text, as_choices
from apps.dashboard.page_views import PageRequest, cleaned_or_refuse, page
from apps.exports import audit_log
from apps.exports.audit_filters import AuditFilters
from apps.runs.models import Tombstone

PAGE_SIZE = 100
MAX_CHECKPOINT_LENGTH = 20_000


class LogFilters(Form):
    run = forms.CharField(label="Run id", required=False, max_length=200)
    actor = forms.CharField(
        required=False, max_length=200, widget=forms.TextInput({"placeholder": "a name, or system"})
    )
    action = forms.CharField(
        required=False, max_length=200, widget=forms.TextInput({"placeholder": "approval, run.stop, …"})
    )
    project = forms.ChoiceField(required=False)
    since = Day(label="From (UTC)", required=False)
    until = Day(label="To (UTC)", required=False)

    def __init__(self, request: PageRequest) -> None:
        super().__init__(request.GET)
        self.set_choices("project", [("", "All"), *as_choices(each.slug for each in request.access.projects())])


class OlderCheckpointForm(Form):
    pasted = Text(label="An older checkpoint", rows=5, code=True, required=False, max_length=MAX_CHECKPOINT_LENGTH)
    file = forms.FileField(label="Or its file", required=False)

    def checkpoints(self) -> list[str]:
        texts = [self.cleaned_data["pasted"]]
        if file := self.cleaned_data["file"]:
            texts.append(decode_text_file(file.read(MAX_CHECKPOINT_LENGTH)))
        return [text for text in texts if text]


@page("GET")
def log(request: PageRequest) -> HttpResponse:
    readable_audit(request.access)
    filters = LogFilters(request)
    entries = AuditFilters(**cleaned_or_refuse(filters)).entries(request.access)
    found = paginate(entries, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True)
    slugs = dict(request.access.projects().values_list("id", "slug"))
    rows = [(entry, slugs[entry.project_id], entry.details) for entry in found.rows]
    unreadable = {entry.run_id for entry, _, details in rows if details is None}
    context = {
        "filters": filters,
        "page": found,
        "rows": rows,
        "erased_run_ids": set(Tombstone.objects.filter(run_id__in=unreadable).values_list("run_id", flat=True)),
        "unsigned_since": tree.unsigned_since(),
    }
    return render(request, "audit/log.html", context)


@page("GET")
def export(request: PageRequest) -> HttpResponseBase:
    filters = AuditFilters(**cleaned_or_refuse(LogFilters(request)))
    return audit_log.export_response(access=request.access, filters=filters, as_csv=request.GET.get("format") == "csv")


@page("GET", "POST")
def verify(request: PageRequest) -> HttpResponse:
    readable_audit(request.access)
    form = OlderCheckpointForm(request.POST or None, request.FILES or None)
    older = form.checkpoints() if form.is_valid() else []
    report = None
    if request.method == "POST" and not form.errors:  # an empty POST leaves the form unbound, and still verifies
        report = verify_log(older)
    context = {
        "form": form,
        "report": report,
        "older": older,
        "newest": tree.newest_checkpoint(),
        "key": tree.signer().verifier,
    }
    return render(request, "audit/verify.html", context, status=form.status)


@page("GET")
def checkpoint(request: PageRequest) -> HttpResponse:
    readable_audit(request.access)
    newest = audit_log.checkpoint_now()
    return HttpResponse(newest.note, headers=attachment_headers(f"checkpoint-{newest.size}.txt"))


@page("GET")
def evidence(request: PageRequest, run_id: str) -> HttpResponse:
    return audit_log.bundle_response(access=request.access, run_id=run_id)
