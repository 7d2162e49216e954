"""Requests to open a port of the sandbox to browsers. Each has a `Preview`, which is open once it is approved."""

from django.conf import settings
from django.db.models import Q, QuerySet

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals import gate
from apps.approvals.decisions import cancel_pending
from apps.approvals.models import Preview
from apps.backends.catalog import KINDS, Control
from apps.core.errors import BadRequest, Conflict, Forbidden, NotFound
from apps.policy.actions import Action, ActionKind
from apps.policy.verdicts import Verdict
from apps.runs.models import CLOSED_STATES, EventKind, ItemKind, Run
from apps.runs.selectors import is_owner, require_owner
from apps.runs.writer import writing
from sandgate_sandbox.places import PROXY_ADDRESS

DEFAULT_MINUTES = 60
MAX_MINUTES = 24 * 60
MAX_OPEN_OR_PENDING = 10
NO_DOMAIN = "Previews need a domain of their own. Whoever runs this server can set SANDGATE_PREVIEW_URL."


def previews_of(run: Run) -> QuerySet[Preview]:
    return Preview.objects.filter(run=run).select_related("approval", "run").order_by("id")


def get_preview(run: Run, preview_id: str) -> Preview:
    preview = previews_of(run).filter(id=preview_id).first() if preview_id.isidentifier() else None
    if preview is None:
        raise NotFound(f"There is no preview '{preview_id}'.")
    return preview


def request_port(*, access: Access, run: Run, port: int, minutes: int = DEFAULT_MINUTES) -> Preview:
    """Ask to open a port. If a preview of that port is open or pending already, return that one instead."""
    require_owner(access, run)
    if not settings.PREVIEW_URL:
        raise Conflict(NO_DOMAIN)
    if lack := KINDS[run.backend].lacks.get(Control.PORTS):
        raise Conflict(f"The backend {run.backend} has no ports. {lack}")
    if port == PROXY_ADDRESS[1]:
        raise BadRequest("That port is the sandbox's proxy.", param="port")
    with writing(run.id) as writer:
        run = writer.run
        if not run.has_sandbox or run.is_tour or run.state in CLOSED_STATES:
            raise Conflict("Only a run that has a sandbox, and isn't stopped or the tour, can open a port.")
        live = {each.port: each for each in previews_of(run) if each.state in ("pending", "open")}
        if port in live:
            return live[port]
        if len(live) >= MAX_OPEN_OR_PENDING:
            raise Conflict(f"A run can have {MAX_OPEN_OR_PENDING} ports open or waiting. Close one first.")
        preview = Preview(run_id=run.id, port=port, minutes=minutes, epoch=run.placeholder_epoch)
        action = Action(kind=ActionKind.PORT, port=port, minutes=minutes)
        ruling = gate.judge(writer, action, subject_id=preview.id)
        if ruling.verdict is Verdict.ASK:
            item = writer.add_marker(ItemKind.REQUEST)
            preview.approval = gate.ask(writer, item, preview.id, action, ruling)
            writer.save(preview)
    if ruling.verdict is not Verdict.ASK:  # raised after the commit, so that the denial stays in the audit log
        raise Forbidden(ruling.because)
    return get_preview(run, preview.id)


def may_close(access: Access, run: Run) -> bool:
    return is_owner(access, run) or access.has(run.project_id, Role.REVIEWER, Role.OPERATOR)


def close_port(*, access: Access, run: Run, preview_id: str) -> None:
    if not may_close(access, run):
        raise Forbidden("Only a run's owner, a reviewer or an operator can close its ports.")
    with writing(run.id) as writer:
        preview = get_preview(run, preview_id)
        preview.is_closed = True
        writer.save(preview)
        cancel_pending(writer, actor=access.user, only=Q(id=preview.approval_id))
        writer.emit(EventKind.RUN_CHANGED)
        writer.audit("preview.closed", actor=access.user, subject_id=preview.id)
