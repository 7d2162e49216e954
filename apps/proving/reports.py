"""Asking for a backend's checks, and making the report."""

import contextlib
import logging
import zlib
from collections.abc import Iterator
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.audit.log import SYSTEM, Actor
from apps.backends.catalog import Place
from apps.backends.models import ProjectBackend, Report
from apps.backends.selectors import get_backend
from apps.core.errors import NotFound, SandgateError
from apps.core.postgres import SessionConnection
from apps.core.threads import KeyedThreads
from apps.proving.check_project import CannotRun
from apps.proving.checks import TITLES, Check, Checks

logger = logging.getLogger(__name__)
_check_threads = KeyedThreads("checking a backend", at_once=1)
PASSED = "passed"
FAILED = "failed"
NOT_RUN = "could not run"


def request_check(*, access: Access, project_id: str, name: str) -> Report:
    access.require(project_id, Role.OPERATOR)
    return open_report(project_id, name, access.user)


@transaction.atomic
def open_report(project_id: str, name: str, actor: Actor) -> Report:
    """Create an empty report for the backend's checks to fill, or return the one that is still being filled."""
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


def run_checks(report_id: str) -> None:
    """Run the backend's checks, and save the report after each so that a page can show progress."""
    with _one_at_a_time(), contextlib.ExitStack() as cleanup:
        report = Report.objects.filter(id=report_id, finished_at=None).first()
        if report is None:
            return
        backend = get_backend(report.project_id, report.backend)
        report.checks = []
        report.options = backend.options
        checks = Checks(backend, cleanup)
        for name, check in checks.by_name().items():
            report.checks.append({"name": name, "title": TITLES[name], **_run_check(backend, check)})
            report.isolation = checks.isolation
            report.start_ms = checks.start_ms
            report.save()
        with contextlib.suppress(CannotRun):
            checks.project.erase_all_runs()
        _finish(report)


@transaction.atomic
def _finish(report: Report) -> None:
    report.finished_at = timezone.now()
    report.save()
    audit.record(
        "backend.checked",
        actor=SYSTEM,
        project_id=report.project_id,
        subject_id=report.id,
        backend=report.backend,
        passed=report.passed,
    )


def _run_check(backend: ProjectBackend, check: Check) -> dict[str, Any]:
    """Return the check's part of the report. A finding that fails counts even if the check then breaks off."""
    findings = []
    problem = ""
    try:
        _require_settings(backend)
        for finding in check():
            findings.append({"holds": finding.holds, "claim": finding.claim})
    except CannotRun as error:
        problem = str(error)
    except SandgateError as error:
        problem = error.message
    except Exception as error:
        logger.exception("A check of %s failed", backend.name)
        problem = f"Sandgate failed with {type(error).__name__}. The log has the details."
    if not all(finding["holds"] for finding in findings):
        outcome = FAILED
    elif problem:
        outcome = NOT_RUN
    else:
        outcome = PASSED
    return {"outcome": outcome, "findings": findings, "problem": problem}


def _require_settings(backend: ProjectBackend) -> None:
    required = [option.name for option in backend.kind.options if option.is_required]
    missing = [name for name in required if name not in backend.options]
    if backend.kind.place is Place.PROVIDER and "credential_id" not in backend.options:
        missing.append("key")
    if missing:
        raise CannotRun(f"The project has no {' or '.join(missing)} for {backend.name}. An admin can enter it.")


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Keep other processes from checking a backend meanwhile, because all checks share one project.

    The lock is on a connection of its own, which ends when this process does.
    """
    with SessionConnection.connect(**connection.get_connection_params(), autocommit=True) as session:
        session.execute("SELECT pg_advisory_lock(%s)", [zlib.crc32(b"checks")])
        yield


def start_due_checks() -> None:
    unfinished = Report.objects.filter(finished_at=None)
    _check_threads.start(run_checks, unfinished.values_list("id", flat=True))
