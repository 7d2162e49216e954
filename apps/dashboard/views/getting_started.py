"""The checklist for someone who is new to Sandgate."""

from typing import Any

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apps.accounts.access import Access, people_with
from apps.accounts.models import ApiToken, Role
from apps.dashboard.page_views import PageRequest, page
from apps.llm.endpoints import endpoints_in_use
from apps.runs.models import Run


@page("GET")
def start(request: PageRequest) -> HttpResponse:
    return render(request, "runs/start.html", {"checklist": checklist_for(request.access)})


def checklist_for(access: Access) -> dict[str, Any]:
    project = access.projects(Role.ADMIN).first() or access.projects().first()
    if project is None:
        return {"project": None}
    tokens = ApiToken.objects.filter(user=access.user, revoked_at=None)
    return {
        "project": project,
        "is_admin": access.has(project.id, Role.ADMIN),
        "took_tour": Run.objects.filter(owner=access.user, is_tour=True).exists(),
        "addresses": list(dict.fromkeys(each.address for each in endpoints_in_use(project.id))),
        "has_reviewer": people_with(Role.REVIEWER, project.id).exclude(id=access.user.id).exists(),
        "has_token": tokens.exclude(expires_at__lte=timezone.now()).exists(),
        "base_url": f"{settings.PUBLIC_URL}/v1",
    }
