"""The Celery task `run_turn`. It claims a run, drives it until its turn ends or must wait, and returns."""

import logging

from celery import shared_task
from django.db import connection

from apps.audit.log import AuditFailed
from apps.core.errors import DiskFull, NotFound
from apps.lifecycle.end_turn import fail_setup, fail_turn
from apps.lifecycle.executors.waiting import await_executor
from apps.llm.errors import ModelError
from apps.runs.models import Harness
from apps.runs.turns import mark_started
from apps.runs.writer import writing
from apps.sealing.errors import OUTAGES
from apps.worker.calls.real_repositories import watching_repositories
from apps.worker.harnesses.agent_loop import AgentLoop
from apps.worker.harnesses.client_loop import ClientLoop
from apps.worker.harnesses.codex.loop import CodexLoop
from apps.worker.harnesses.loop import Loop
from apps.worker.host.claiming import claim, wake_next_in_project
from apps.worker.host.lease import Lease, LeaseLost
from apps.worker.host.local_host import LocalHost, local_host
from apps.worker.workspace.preparing import BackendRefused, prepare_environment
from apps.worker.workspace.setup import SetupFailed
from sandgate_sandbox.errors import ExecutorAway, SandboxError

logger = logging.getLogger(__name__)
LOOPS: dict[str, type[Loop]] = {Harness.SANDGATE: AgentLoop, Harness.CODEX: CodexLoop, Harness.CLIENT: ClientLoop}


@shared_task(name="run_turn")
def run_turn(run_id: str) -> None:
    try:
        _claim_and_drive(local_host(), run_id)
    except OUTAGES as error:
        logger.warning("The task for %s met an outage (%s); its turn will be requeued", run_id, type(error).__name__)
    except Exception:  # Celery would log the exception's text, which can quote the run
        logger.exception("The task for %s failed; the sweep will requeue its turn", run_id)
    finally:
        connection.close()


def _claim_and_drive(host: LocalHost, run_id: str) -> None:
    lease = None
    try:
        with writing(run_id) as writer:
            lease = claim(host, writer)
        if lease:
            if lease.run.has_direct_folder:
                host.free_direct_folders()  # a run whose turn was just cancelled may still be in them
            _drive_or_fail(lease)
    except (NotFound, LeaseLost):
        pass  # the run was deleted, cancelled, stopped or given to another task
    finally:
        if lease:
            host.return_lease(lease)
    if lease:
        wake_next_in_project(lease.run.project_id)


def _drive(lease: Lease) -> None:
    turn_id_at_claim = lease.run.active_turn_id
    if not prepare_environment(lease):
        return
    if lease.run.active_turn_id != turn_id_at_claim:  # its message came while the workspace was being prepared
        with lease.writing() as writer:
            mark_started(writer)
    with watching_repositories(lease):
        LOOPS[lease.run.harness](lease).run()


def _drive_or_fail(lease: Lease) -> None:
    try:
        _drive(lease)
    except (LeaseLost, *OUTAGES):
        raise  # after an outage, the worker requeues the turn once Postgres and the keys are back
    except SetupFailed as error:
        with lease.writing() as writer:
            fail_setup(writer, str(error))
    except ExecutorAway:
        with lease.writing() as writer:
            await_executor(writer, is_away=lease.sandboxes.is_away)
    except ModelError as error:
        _fail(lease, error.code, error.message)
    except BackendRefused as error:
        lease.sandboxes.end_all()
        _fail(lease, "sandbox_error", str(error))
    except DiskFull as error:
        _fail(lease, "sandbox_error", error.message)
    except SandboxError as error:
        _fail(lease, "sandbox_error", f"There is no working sandbox, so nothing ran: {error}.")
    except Exception as error:
        with lease.writing():  # this raises if the run was deleted, which explains any error
            logger.exception("A turn of %s failed", lease.run.id)
        cause = f"Sandgate failed with {type(error).__name__}"
        if isinstance(error, AuditFailed):
            cause = "The audit log could not be written, so the turn went no further"
        _fail(lease, "internal_error", f"{cause}. See the worker's log.")


def _fail(lease: Lease, code: str, message: str) -> None:
    with lease.writing() as writer:
        fail_turn(writer, code=code, message=message)
