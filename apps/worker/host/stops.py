"""A worker's part in a stop: ending the run's processes, and checking that none is left."""

import time

from apps.egress import credentials
from apps.lifecycle.stop import record_checks
from apps.runs.models import RunState
from apps.runs.writer import writing
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

CLOSING_SECONDS = 3


def carry_out_stop(host: LocalHost, ended: dict[str, RunSandboxes], run_id: str) -> None:
    """`ended` keeps a run's sandboxes between attempts, so that a check which failed is really made again."""
    leased = (lease.sandboxes for lease in host.leases if lease.run.id == run_id)  # a run without a sandbox has these
    if sandboxes := host.find(run_id) or ended.get(run_id) or next(leased, None):
        ended[run_id] = sandboxes
    left = host.halt(run_id)
    deadline = time.monotonic() + CLOSING_SECONDS
    while sandboxes and sandboxes.gateway.open_passages and time.monotonic() < deadline:
        time.sleep(0.02)
    with writing(run_id) as writer:
        valid = {value for value in credentials.variables(writer.run).values() if value.startswith(credentials.PREFIX)}
        record_checks(
            writer,
            processes_are_gone=not left,
            connections_are_closed=not (sandboxes and sandboxes.gateway.open_passages),
            placeholders_are_void=not (sandboxes and sandboxes.placeholders & valid),
        )
    if writer.run.state != RunState.STOPPING:
        ended.pop(run_id, None)
