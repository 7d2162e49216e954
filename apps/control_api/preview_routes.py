"""Opening a port of a run's sandbox to browsers."""

from datetime import datetime

from ninja import Query, Router
from pydantic import BaseModel, Field

from apps.accounts.access import Access
from apps.accounts.tokens import TokenRequest
from apps.approvals import gate, ports
from apps.approvals.models import Preview
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import Listing
from apps.core.api import Body, refuse_other_filters
from apps.previews.links import link_for
from apps.runs.selectors import get_run

router = Router()
PREVIEWS = "/runs/{run_id}/previews"


class PortRequest(Body):
    port: int = Field(ge=1, le=65535, strict=True)
    minutes: int = Field(ports.DEFAULT_MINUTES, ge=1, le=ports.MAX_MINUTES, description="Counted from its approval.")


class PreviewOut(BaseModel):
    id: str
    port: int
    state: str = Field(description="pending, open, denied, cancelled, expired or closed.")
    approval_id: str
    denial: str | None
    expires_at: datetime | None
    url: str | None = Field(description="Yours, while it is open. It works for whoever has it.")

    @classmethod
    def of(cls, access: Access, preview: Preview) -> "PreviewOut":
        return cls(
            id=preview.id,
            port=preview.port,
            state=preview.state,
            approval_id=preview.approval_id,
            expires_at=preview.expires_at,
            denial=gate.explain_denial(preview.approval) if preview.state == "denied" else None,
            url=link_for(access, preview),
        )


@router.post(PREVIEWS, response=PreviewOut)
def request_port(request: TokenRequest, run_id: str, body: PortRequest) -> PreviewOut:
    """It asks a reviewer."""
    run = get_run(request.auth, run_id)
    preview = ports.request_port(access=request.auth, run=run, port=body.port, minutes=body.minutes)
    return PreviewOut.of(request.auth, preview)


@router.get(PREVIEWS, response=Listing[PreviewOut])
def list_previews(request: TokenRequest, run_id: str, query: Query[ControlQuery]) -> Listing[PreviewOut]:
    run = get_run(request.auth, run_id)
    refuse_other_filters(request.GET)
    return listing(ports.previews_of(run), query, lambda preview: PreviewOut.of(request.auth, preview))


@router.get(PREVIEWS + "/{preview_id}", response=PreviewOut)
def retrieve_preview(request: TokenRequest, run_id: str, preview_id: str) -> PreviewOut:
    run = get_run(request.auth, run_id)
    return PreviewOut.of(request.auth, ports.get_preview(run, preview_id))


@router.delete(PREVIEWS + "/{preview_id}", response={204: None})
def close_port(request: TokenRequest, run_id: str, preview_id: str) -> None:
    ports.close_port(access=request.auth, run=get_run(request.auth, run_id), preview_id=preview_id)
