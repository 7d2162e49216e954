"""The context processor that gives every page `nav`: what its navigation bar shows, and what the person may do."""

from typing import Any

from django.http import HttpRequest

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals.selectors import count_awaiting
from apps.dashboard.stop_banner import stop_banner_for
from apps.operations.alerts import count_unacknowledged
from apps.runs.selectors import OVERSEERS


def navigation(request: HttpRequest) -> dict[str, Any]:
    access: Access | None = getattr(request, "access", None)
    if access is None:
        return {}
    return {
        "nav": {
            "username": access.user.username,
            "section": request.path.split("/")[1],
            "pending": count_awaiting(access),
            "alerts": count_unacknowledged(access),
            "operated": access.project_ids(Role.OPERATOR),
            "stop_banner": stop_banner_for(access),
            "starts_runs": bool(access.project_ids(Role.MEMBER)),
            "audited": access.project_ids(Role.COMPLIANCE),
            "oversees": bool(access.project_ids(*OVERSEERS)),
            "administered": access.project_ids(Role.ADMIN),
            "has_many_projects": len(access.roles) > 1,
        }
    }
