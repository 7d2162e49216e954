from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.approvals.grants import get_grant, is_dormant, revoke, visible_grants
from apps.audit.models import Entry
from apps.core.paging import paginate
from apps.dashboard.guard import PageRequest, page

PAGE_SIZE = 50


@page("GET")
def grant_list(request: PageRequest) -> HttpResponse:
    shows_ended, grants = request.GET.get("show") == "ended", visible_grants(request.access)
    grants = (grants.exclude if shows_ended else grants.filter)(Q(revoked_at=None, expires_at__gt=timezone.now()))
    context = {
        "page": paginate(grants, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True),
        "shows_ended": shows_ended,
        "reviewed": request.access.project_ids(Role.REVIEWER),
    }
    return render(request, "approvals/grants.html", context)


@page("GET", "POST")
def grant(request: PageRequest, grant_id: str) -> HttpResponse:
    if request.method == "POST":
        return redirect("grant", revoke(access=request.access, grant_id=grant_id).id)
    found = get_grant(request.access, grant_id)
    uses = Entry.objects.filter(project_id=found.project_id, subject_id=found.id, action="grant.used")
    context = {
        "grant": found,
        "is_dormant": is_dormant(found),
        "approvers": User.objects.filter(id__in=found.approver_ids).order_by("username"),
        "page": paginate(uses, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True),
        "reviewed": request.access.project_ids(Role.REVIEWER),
    }
    return render(request, "approvals/grant.html", context)
