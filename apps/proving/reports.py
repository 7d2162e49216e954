"""Asking for a backend's checks, and making the report."""

import contextlib
import logging
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from django.db import connections, transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.audit.log import SYSTEM, Actor
from apps.backends.catalog import Place
from apps.backends.models import ProjectBackend, Report
from apps.backends.selectors import get_backend
from apps.core.errors import NotFound, SandgateError
from apps.core.threads import KeyedThreads
from apps.proving.bench import CannotRun
from apps.proving.checks import TITLES, Checks, Finding

logger = logging.getLogger(__name__)
_check_threads = KeyedThreads("checking a backend", at_once=1)
PASSED, FAILED, NOT_RUN = "passed", "failed", "could not run"


def request_check(*, access: Access, project_id: str, name: str) -> Report:
    access.require(project_id, Role.OPERATOR)
    return open_report(project_id, name, access.user)


@transaction.atomic
def open_report(project_id: str, name: str, actor: Actor) -> Report:
    """One that is still being made is returned instead."""
    backend = get_backend(project_id, name)
    if unfinished := Report.objects.filter(project_id=project_id, backend=name, finished_at=None).first():
        return unfinished
    report = Report.objects.create(project_id=project_id, backend=backend.name, requested_by=actor.username)
    audit.record("backend.check_requested", actor=actor, project_id=project_id, subject_id=report.id, backend=name)
    return report


def get_report(project_id: str, report_id: str) -> Report:
    if report_id.isidentifier() and (report := Report.objects.filter(project_id=project_id, id=report_id).first()):
        return report
    raise NotFound(f"There is no report '{report_id}'.")


def carry_out(report_id: str) -> None:
    with _one_at_a_time(), contextlib.ExitStack() as undo:
        if (report := Report.objects.filter(id=report_id, finished_at=None).first()) is None:
            return
        backend, report.checks = get_backend(report.project_id, report.backend), []
        report.options = backend.options
        checks = Checks(backend, undo)
        for name, title in TITLES.items():
            report.checks.append({"name": name, "title": title, **_outcome(backend, getattr(checks, name))})
            report.isolation, report.start_ms = checks.isolation, checks.start_ms
            report.save()
        with contextlib.suppress(CannotRun):
            checks.bench.clear()
        with transaction.atomic():
            report.finished_at = timezone.now()
            report.save()
            facts: dict[str, Any] = {"backend": report.backend, "passed": report.passed}
            audit.record("backend.checked", actor=SYSTEM, project_id=report.project_id, subject_id=report.id, **facts)


def _outcome(backend: ProjectBackend, check: Callable[[], Iterator[Finding]]) -> dict[str, Any]:
    findings, problem = [], ""
    try:
        _require_settings(backend)
        for holds, claim in check():
            findings.append({"holds": holds, "claim": claim})
    except CannotRun as error:
        problem = str(error)
    except SandgateError as error:
        problem = error.message
    except Exception as error:
        logger.exception("A check of %s failed", backend.name)
        problem = f"Sandgate failed with {type(error).__name__}. The log has the details."
    outcome = FAILED if not all(each["holds"] for each in findings) else NOT_RUN if problem else PASSED
    return {"outcome": outcome, "findings": findings, "problem": problem}


def _require_settings(backend: ProjectBackend) -> None:
    needed = [each.name for each in backend.kind.options if each.is_required and each.name not in backend.options]
    needed += ["key"] * (backend.kind.place is Place.PROVIDER and "credential_id" not in backend.options)
    if needed:
        raise CannotRun(f"The project has no {' or '.join(needed)} for {backend.name}. An admin can enter it.")


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    """They share one project. The lock is on a connection of its own, which goes when this process does."""
    own = connections.create_connection("default")
    with own.Database.connect(**own.get_connection_params(), autocommit=True) as session:  # type: ignore[attr-defined]
        session.execute("SELECT pg_advisory_lock(%s)", [zlib.crc32(b"checks")])
        yield


def start_due_checks() -> None:
    unfinished = Report.objects.filter(finished_at=None)
    _check_threads.start(carry_out, unfinished.values_list("id", flat=True))
