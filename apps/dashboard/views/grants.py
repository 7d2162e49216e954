from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apps.accounts.models import User
from apps.approvals.dormant_grants import dormant_ids
from apps.approvals.grants import get_grant_to_read, may_revoke, revoke, uses_of, visible_grants
from apps.core.paging import paginate
from apps.dashboard.page_views import PageRequest, page
from apps.runs.selectors import OVERSEERS

PAGE_SIZE = 50


@page("GET")
def grant_list(request: PageRequest) -> HttpResponse:
    shows_ended = request.GET.get("show") == "ended"
    visible = visible_grants(request.access)
    is_active = Q(revoked_at=None, expires_at__gt=timezone.now())
    grants = visible.exclude(is_active) if shows_ended else visible.filter(is_active)
    found = paginate(grants, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True)
    context = {
        "page": found,
        "dormant_ids": dormant_ids(found.rows),
        "shows_ended": shows_ended,
        "revocable": [each for each in found.rows if may_revoke(request.access, each)],
    }
    return render(request, "approvals/grants.html", context)


@page("GET", "POST")
def grant(request: PageRequest, grant_id: str) -> HttpResponse:
    if request.method == "POST":
        revoked = revoke(access=request.access, grant_id=grant_id)
        return redirect("grant", revoked.id)
    found = get_grant_to_read(request.access, grant_id)
    uses = uses_of(request.access, found.id)
    context = {
        "grant": found,
        "is_dormant": bool(dormant_ids([found])),
        "sees_all_runs": request.access.has(found.project_id, *OVERSEERS),
        "approvers": User.objects.filter(id__in=found.approver_ids).order_by("username"),
        "page": paginate(uses, limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True),
        "revocable": [found] if may_revoke(request.access, found) else [],
    }
    return render(request, "approvals/grant.html", context)
