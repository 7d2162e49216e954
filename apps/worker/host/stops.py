"""A worker's part in a stop: ending the run's processes, and checking that none is left."""

import time

from apps.core.threads import KeyedThreads
from apps.egress import credentials
from apps.lifecycle.stop import record_checks
from apps.runs.models import Run, RunState
from apps.runs.writer import writing
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

CLOSING_SECONDS = 3  # for the run's connections


class Stopper:
    """Each stop has a thread of its own, so that it waits for no turn and no other run."""

    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._threads = KeyedThreads("stopping")
        self._unconfirmed: dict[str, RunSandboxes] = {}  # kept between attempts, so that a failed check is made again

    def carry_out_stops(self) -> None:
        stopping = Run.objects.filter(host_id=self._host.id, state=RunState.STOPPING)
        self._threads.start(self._stop, stopping.values_list("id", flat=True))

    def _stop(self, run_id: str) -> None:
        sandboxes = self._sandboxes_of(run_id)
        if sandboxes:
            self._unconfirmed[run_id] = sandboxes
        processes_left = self._host.end_run(run_id)
        deadline = time.monotonic() + CLOSING_SECONDS
        while _has_connections(sandboxes) and time.monotonic() < deadline:
            time.sleep(0.02)
        with writing(run_id) as writer:
            record_checks(
                writer,
                processes_are_gone=not processes_left,
                connections_are_closed=not _has_connections(sandboxes),
                placeholders_are_void=not _has_valid_placeholders(writer.run, sandboxes),
            )
        if writer.run.state != RunState.STOPPING:
            self._unconfirmed.pop(run_id, None)

    def _sandboxes_of(self, run_id: str) -> RunSandboxes | None:
        if known := self._host.find(run_id) or self._unconfirmed.get(run_id):
            return known
        # A run without a sandbox can still have connections to MCP servers, and only its lease knows them.
        return next((lease.sandboxes for lease in self._host.leases if lease.run.id == run_id), None)


def _has_connections(sandboxes: RunSandboxes | None) -> bool:
    return bool(sandboxes and sandboxes.gateway.open_connections)


def _has_valid_placeholders(run: Run, sandboxes: RunSandboxes | None) -> bool:
    valid = {
        value
        for value in credentials.placeholder_variables(run).values()
        if value.startswith(credentials.PLACEHOLDER_PREFIX)
    }
    return bool(sandboxes and sandboxes.secrets.placeholders_given & valid)
