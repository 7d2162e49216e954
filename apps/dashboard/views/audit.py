"""Reading, exporting and verifying the audit log."""

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from apps.accounts.access import readable_audit
from apps.audit import tree
from apps.audit.verification import verify as verify_log
from apps.core.downloads import attachment_headers
from apps.core.paging import paginate
from apps.dashboard.audit_forms import LogFilters, VerifyForm
from apps.dashboard.audit_links import casework_links, run_owners
from apps.dashboard.page_views import PageRequest, cleaned_or_refuse, page
from apps.exports import audit_export, audit_log
from apps.exports.audit_filters import DOWNLOADS_FILTER, AuditFilters
from apps.exports.audit_words.rows import rows_for

PAGE_SIZE = 100


@page("GET")
def log(request: PageRequest) -> HttpResponse:
    readable_audit(request.access)
    filters = LogFilters(request)
    entries = AuditFilters(**cleaned_or_refuse(filters)).entries(request.access)
    found = paginate(entries, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True)
    filters.offer_choices()
    owners = run_owners(found.rows)
    links = casework_links(found.rows, request.access)
    rows = [
        (row, filters.slugs[row.entry.project_id], owners.get(row.entry.run_id), links.get(row.entry.subject_id))
        for row in rows_for(found.rows)
    ]
    context = {
        "filters": filters,
        "page": found,
        "rows": rows,
        "shows_downloads": filters.cleaned_data["action"] == DOWNLOADS_FILTER,
        "unsigned_since": tree.unsigned_since(),
    }
    return render(request, "audit/log.html", context)


@page("GET")
def export(request: PageRequest) -> HttpResponseBase:
    filters = AuditFilters(**cleaned_or_refuse(LogFilters(request)))
    format_name = request.GET.get("format") or "jsonl"
    return audit_export.export_response(access=request.access, filters=filters, format_name=format_name)


@page("GET", "POST")
def verify(request: PageRequest) -> HttpResponse:
    readable_audit(request.access)
    verifier = tree.signer().verifier
    form = VerifyForm(request, verifier)
    report = verify_log(form.checkpoints) if form.is_valid() else None
    context = {"form": form, "report": report, "newest": tree.newest_checkpoint(), "key": verifier}
    return render(request, "audit/verify.html", context, status=form.status)


@page("GET")
def checkpoint(request: PageRequest) -> HttpResponse:
    readable_audit(request.access)
    newest = audit_log.checkpoint_now()
    return HttpResponse(newest.note, headers=attachment_headers(f"checkpoint-{newest.size}.txt"))


@page("GET")
def evidence(request: PageRequest, run_id: str) -> HttpResponse:
    return audit_log.bundle_response(access=request.access, run_id=run_id)
