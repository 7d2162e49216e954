"""An executor's credential. It is good for connecting one run's environment, and for nothing else."""

import hashlib
import hmac
import secrets

from django.conf import settings

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.backends.models import Executor
from apps.core.errors import Conflict, Forbidden
from apps.lifecycle.stop import finish_stop_unchecked
from apps.runs.models import EventKind, LinkState, Run
from apps.runs.selectors import get_run, is_owner, require_owner
from apps.runs.writer import writing

PREFIX = "sgx_"


def remote_url(run_id: str) -> str:
    return f"ws{settings.PUBLIC_URL.removeprefix('http')}/executor/{run_id}/"


def issue_credential(*, access: Access, run_id: str) -> str:
    """The new credential replaces the one before it."""
    run = get_run(access, run_id)
    require_owner(access, run)
    _require_self_hosted(run)
    credential = PREFIX + secrets.token_urlsafe(32)
    with writing(run_id) as writer:
        Executor.objects.update_or_create(run_id=run_id, defaults={"credential_hash": _hash(credential)})
        writer.audit("executor.credential_issued", actor=access.user)
        writer.emit(EventKind.RUN_CHANGED)
    return credential


def revoke_credential(*, access: Access, run_id: str) -> None:
    run = get_run(access, run_id)
    if not is_owner(access, run) and not access.has(run.project_id, Role.OPERATOR):
        raise Forbidden("Only a run's owner or an operator can revoke its executor's credential.")
    _require_self_hosted(run)
    with writing(run_id) as writer:
        writer.tolerate_audit_failure()
        Executor.objects.filter(run_id=run_id).update(credential_hash="")
        writer.audit("executor.credential_revoked", actor=access.user)
        writer.emit(EventKind.RUN_CHANGED)
        if writer.run.link_state != LinkState.CONNECTED and access.has(run.project_id, Role.OPERATOR):
            finish_stop_unchecked(writer, access.user, "executor's credential was revoked")


def has_credential(run_id: str) -> bool:
    return Executor.objects.filter(run_id=run_id).exclude(credential_hash="").exists()


def executor_with(run_id: str, credential: str) -> Executor | None:
    executor = Executor.objects.filter(run_id=run_id).first() if run_id.isidentifier() else None
    return executor if executor and hmac.compare_digest(executor.credential_hash, _hash(credential)) else None


def _require_self_hosted(run: Run) -> None:
    if not run.is_self_hosted:
        raise Conflict("This run's environment isn't self-hosted, so it takes no executor.")


def _hash(credential: str) -> str:
    return hashlib.sha256(credential.encode(errors="replace")).hexdigest()
