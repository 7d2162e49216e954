"""A project's settings documents, such as its limits and its retention. Each gets the same GET and PUT."""

from ninja import Router

from apps.accounts.models import Role
from apps.accounts.tokens import TokenRequest
from apps.budgets.limits import Limits
from apps.budgets.prices import Rates
from apps.compliance.documents import Owners, Retention
from apps.operations.thresholds import Thresholds
from apps.project_settings.documents import Document
from apps.project_settings.residency import Residency

router = Router()


def _add_routes(kind: type[Document], *, readable_by: Role) -> None:
    def read(request: TokenRequest, slug: str) -> Document:
        return kind.of(request.auth.project(slug, readable_by).id)

    def replace(request: TokenRequest, slug: str, body: kind) -> Document:  # type: ignore[valid-type]
        """Omitted keys take their defaults."""
        document: Document = body
        document.save(access=request.auth, project_id=request.auth.project(slug).id)
        return document

    path = "/projects/{slug}/" + kind.name
    router.get(path, response=kind, operation_id=f"read_{kind.name}", url_name=f"read_{kind.name}")(read)
    router.put(path, response=kind, operation_id=f"replace_{kind.name}", url_name=f"replace_{kind.name}")(replace)


_add_routes(Limits, readable_by=Role.OPERATOR)
_add_routes(Thresholds, readable_by=Role.OPERATOR)
_add_routes(Rates, readable_by=Role.OPERATOR)
_add_routes(Retention, readable_by=Role.COMPLIANCE)
_add_routes(Residency, readable_by=Role.COMPLIANCE)
_add_routes(Owners, readable_by=Role.COMPLIANCE)
