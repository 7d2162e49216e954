"""A project's backends, with their waivers and reports, and the credentials of executors."""

from datetime import datetime
from typing import Any

from ninja import Router
from pydantic import BaseModel, Field

from apps.accounts.tokens import TokenRequest
from apps.backends import services
from apps.backends.catalog import Control
from apps.backends.models import Report, Waiver
from apps.backends.selectors import backends_of, default_among, latest_reports
from apps.budgets.prices import Amount
from apps.control_api.schemas import Listing
from apps.core.api import Body
from apps.lifecycle.executors import credentials
from apps.proving import reports

router = Router()
BACKEND = "/projects/{slug}/backends/{name}"
NO_NUL = r"^[^\x00]*$"


class Settings(Body):
    is_on: bool = True
    is_default: bool = False
    options: dict[str, str] = {}
    region: str = Field(
        "", max_length=50, pattern=NO_NUL, description="Of an executor or a provider, as you declare it."
    )
    hourly_dollars: Amount | None = None
    key: str = Field("", description="A provider's. It goes into a vault, and is never returned.")


class Reason(Body):
    reason: str


class ReportOut(BaseModel):
    id: str
    backend: str
    created_at: datetime
    finished_at: datetime | None
    has_passed: bool
    isolation: str
    start_ms: int | None
    checks: list[dict[str, Any]]

    @classmethod
    def of(cls, report: Report) -> "ReportOut":
        return cls.model_validate(report, from_attributes=True)


class ControlOut(BaseModel):
    is_enforced: bool
    note: str | None
    waiver: str | None = Field(description="Its reason.")


class BackendOut(BaseModel):
    name: str
    is_on: bool
    is_default: bool
    is_experimental: bool
    options: dict[str, str]
    region: str
    hourly_dollars: float | None
    controls: dict[str, ControlOut]
    last_report: ReportOut | None


class CredentialOut(BaseModel):
    remote_url: str
    credential: str = Field(description="It is shown only now.")


@router.get("/projects/{slug}/backends", response=Listing[BackendOut])
def list_backends(request: TokenRequest, slug: str) -> Listing[BackendOut]:
    backends = _backends_by_name(request.auth.project(slug).id)
    return Listing(data=list(backends.values()), has_more=False)


@router.put(BACKEND, response=BackendOut)
def configure_backend(request: TokenRequest, slug: str, name: str, body: Settings) -> BackendOut:
    project_id = request.auth.project(slug).id
    services.configure(access=request.auth, project_id=project_id, name=name, **dict(body))
    return _backends_by_name(project_id)[name]


@router.put(BACKEND + "/waivers/{control}", response=BackendOut)
def waive_control(request: TokenRequest, slug: str, name: str, control: str, body: Reason) -> BackendOut:
    project_id = request.auth.project(slug).id
    services.waive(access=request.auth, project_id=project_id, name=name, control=control, reason=body.reason)
    return _backends_by_name(project_id)[name]


@router.delete(BACKEND + "/waivers/{control}", response={204: None})
def withdraw_waiver(request: TokenRequest, slug: str, name: str, control: str) -> None:
    project_id = request.auth.project(slug).id
    services.withdraw_waiver(access=request.auth, project_id=project_id, name=name, control=control)


@router.post(BACKEND + "/reports", response=ReportOut)
def check_backend(request: TokenRequest, slug: str, name: str) -> ReportOut:
    """The checks run in the background, until `finished_at` is set."""
    project_id = request.auth.project(slug).id
    return ReportOut.of(reports.request_check(access=request.auth, project_id=project_id, name=name))


@router.get("/projects/{slug}/reports/{report_id}", response=ReportOut)
def retrieve_report(request: TokenRequest, slug: str, report_id: str) -> ReportOut:
    return ReportOut.of(reports.get_report(request.auth.project(slug).id, report_id))


@router.post("/runs/{run_id}/executor/credential", response=CredentialOut)
def issue_credential(request: TokenRequest, run_id: str) -> CredentialOut:
    """It replaces the one before it."""
    credential = credentials.issue_credential(access=request.auth, run_id=run_id)
    return CredentialOut(remote_url=credentials.remote_url(run_id), credential=credential)


@router.delete("/runs/{run_id}/executor/credential", response={204: None})
def revoke_credential(request: TokenRequest, run_id: str) -> None:
    credentials.revoke_credential(access=request.auth, run_id=run_id)


def _backends_by_name(project_id: str) -> dict[str, BackendOut]:
    backends = backends_of(project_id)
    last_reports = latest_reports(project_id)
    waivers = Waiver.objects.filter(project_id=project_id)
    waiver_reasons = {(waiver.backend, waiver.control): waiver.reason for waiver in waivers}
    described = {}
    for name, backend in backends.items():
        controls = {}
        for control in Control:
            controls[control.value] = ControlOut(
                is_enforced=backend.kind.enforces(control),
                note=backend.kind.note_on(control) or None,
                waiver=waiver_reasons.get((name, control)),
            )
        described[name] = BackendOut(
            name=name,
            is_on=backend.is_on,
            is_default=name == default_among(backends),
            is_experimental=backend.kind.is_experimental,
            options={
                option: value for option, value in backend.options.items() if option != services.CREDENTIAL_OPTION
            },
            region=backend.region,
            hourly_dollars=None if backend.hourly_dollars is None else float(backend.hourly_dollars),
            controls=controls,
            last_report=ReportOut.of(last_reports[name]) if name in last_reports else None,
        )
    return described
