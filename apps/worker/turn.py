"""A task claims a turn, drives it until it ends or must wait, and returns."""

import logging

from apps.audit.log import AuditFailed
from apps.core.errors import DiskFull, NotFound
from apps.lifecycle.end_turn import fail_setup, fail_turn
from apps.lifecycle.executors.waiting import await_executor
from apps.llm.conversation import ModelError
from apps.runs.models import Harness
from apps.runs.writer import writing
from apps.sealing.errors import OUTAGES
from apps.worker.calls.real_repositories import watching_repositories
from apps.worker.harnesses.agent_loop import AgentLoop
from apps.worker.harnesses.client_loop import ClientLoop
from apps.worker.harnesses.codex.loop import CodexLoop
from apps.worker.harnesses.loop import Loop
from apps.worker.host.claiming import claim, wake_next
from apps.worker.host.lease import Lease, LeaseLost
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.protocol import Away, SandboxError
from apps.worker.workspace.setup import Refused, SetupFailed, prepare_environment

logger = logging.getLogger(__name__)
LOOPS: dict[str, type[Loop]] = {Harness.SANDGATE: AgentLoop, Harness.CODEX: CodexLoop, Harness.CLIENT: ClientLoop}


def drive(host: LocalHost, run_id: str) -> None:
    lease = None
    try:
        with writing(run_id) as writer:
            lease = claim(host, writer)
        if lease:
            if lease.run.has_direct_folder:
                host.free_direct_folders()  # a run whose turn was just cancelled may still be in them
            _drive_or_fail(lease)
    except (NotFound, LeaseLost):
        pass
    finally:
        if lease:
            host.return_lease(lease)
    if lease:
        wake_next(lease.run.project_id)


def _drive_or_fail(lease: Lease) -> None:
    try:
        if prepare_environment(lease):
            with watching_repositories(lease):
                LOOPS[lease.run.harness](lease).run()
        return
    except LeaseLost:
        raise
    except ModelError as error:
        code, message = error.code, error.message
    except SetupFailed as error:
        with lease.writing() as writer:
            fail_setup(writer, str(error))
        return
    except Away:
        with lease.writing() as writer:
            await_executor(writer, is_away=lease.sandboxes.is_away)
        return
    except Refused as error:
        lease.sandboxes.end_all()
        code, message = "sandbox_error", str(error)
    except DiskFull as error:
        code, message = "sandbox_error", error.message
    except SandboxError as error:
        code, message = "sandbox_error", f"There is no working sandbox, so nothing ran: {error}."
    except OUTAGES:
        raise  # the host requeues the turn once Postgres and the keys are back
    except Exception as error:
        cause = f"Sandgate failed with {type(error).__name__}"
        if isinstance(error, AuditFailed):
            cause = "The audit log could not be written, so the turn went no further"
        code, message = "internal_error", f"{cause}. See the worker's log."
        with lease.writing():  # a deleted run explains any error
            logger.exception("A turn of %s failed", lease.run.id)
    with lease.writing() as writer:
        fail_turn(writer, code=code, message=message)
