from django import forms
from django.http import HttpResponse
from django.shortcuts import render

from apps.accounts.access import readable_audit
from apps.core.paging import paginate
from apps.dashboard.forms import Form
from apps.dashboard.guard import PageRequest, page, valid

PAGE_SIZE = 100
LOOKUPS = {"run": "run_id", "actor": "actor_name__iexact", "action": "action__startswith"}


class Filters(Form):
    run = forms.CharField(label="Run id", required=False)
    actor = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "a name, or system"}))
    action = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "approval, run.stop, …"}))


@page("GET")
def log(request: PageRequest) -> HttpResponse:
    entries, filters = readable_audit(request.access), Filters(request.GET)
    entries = entries.filter(**{LOOKUPS[name]: value for name, value in valid(filters).items() if value})
    found = paginate(entries, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True)
    slugs = dict(request.access.projects().values_list("id", "slug"))
    rows = [(entry, slugs[entry.project_id], entry.details) for entry in found.rows]
    return render(request, "audit/log.html", {"filters": filters, "page": found, "rows": rows})
