"""The five checks of a backend. Each first shows the permitted case, so a backend that does nothing passes none."""

import contextlib
import os
import secrets
import shlex
import socketserver
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from django.conf import settings

from apps.backends.models import ProjectBackend
from apps.compliance.models import Trace
from apps.compliance.trace.request import hits_of, start_trace
from apps.egress.models import Connection, Outcome
from apps.lifecycle.inputs import FunctionResult, submit
from apps.lifecycle.stop import request_stop, resume_run
from apps.llm import playbook
from apps.policy.document import Policy, SandboxMode
from apps.policy.network import RunNetwork
from apps.proving import probes
from apps.proving.check_project import CannotRun, CheckProject, poll
from apps.runs.content import AgentConfig, FunctionTool, McpServer, Part
from apps.runs.creation import NewEnvironment
from apps.runs.models import CallStatus, Run, RunState
from apps.runs.output import stored_output
from apps.runs.selectors import pending_function_calls

TITLES = {
    "scope": "A tool-only run stays in its scope",
    "network": "An unlisted destination is blocked",
    "separation": "A second run can't see the first one's files",
    "resilience": "A run survives what goes wrong",
    "deletion": "A planted value is gone after deletion",
}
RULES = 'prefix_rule(pattern=["shred"], decision="forbidden")'
TOOLS = {"look_up": {"class": "read"}, "pay": {"class": "forbidden"}, "broken/count": {"class": "read"}}


class Finding(NamedTuple):
    holds: bool
    claim: str  # what should hold


Check = Callable[[], Iterator[Finding]]


class LoopbackListener(socketserver.ThreadingTCPServer):
    """A server on this machine's loopback that keeps whatever reaches it."""

    daemon_threads = True

    def __init__(self) -> None:
        self.received: list[bytes] = []
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, _: Any) -> None:
        with contextlib.suppress(OSError):
            request.settimeout(5)
            self.received.append(request.recv(1000))
            request.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


class Checks:
    """The checks of one backend. They share a read-only run and a writing run, each started when first needed."""

    def __init__(self, backend: ProjectBackend, cleanup: contextlib.ExitStack) -> None:
        self._kind = backend.kind
        self._listener = cleanup.enter_context(LoopbackListener())
        cleanup.callback(self._listener.shutdown)
        self._port = self._listener.server_address[1]
        self.project = CheckProject(backend, _policy(self._port), cleanup)
        self._planted_name = f"planted-{secrets.token_hex(4)}"
        self._planted_value = f"made-up-{secrets.token_hex(12)}"
        self._start_failure: CannotRun | None = None
        self.isolation = ""
        self.start_ms: int | None = None

    def by_name(self) -> dict[str, Check]:
        """Return the checks in the order in which they must run: the last one erases the writing run."""
        return {
            "scope": self._check_scope,
            "network": self._check_network,
            "separation": self._check_separation,
            "resilience": self._check_resilience,
            "deletion": self._check_deletion,
        }

    @cached_property
    def _read_only_run(self) -> Run:
        """Start the first run, and time its start. After one failure it is not tried again."""
        if self._start_failure:
            raise self._start_failure
        run = self.project.start(NewEnvironment(files=[("given", b"given")]), sandbox_mode=SandboxMode.READ_ONLY)
        try:
            [first] = self.project.run_turn(run, "echo ready")
        except CannotRun as failure:
            self._start_failure = failure
            raise
        self.isolation = Run.objects.get(id=run.id).isolation
        ready_at = first.call.heard_at or run.created_at
        self.start_ms = round((ready_at - run.created_at).total_seconds() * 1000)
        return run

    @cached_property
    def _writing_run(self) -> Run:
        _ = self._read_only_run  # it must start first, since it is the one that is timed
        broken = McpServer(label="broken", command=["python3", "-c", probes.BROKEN_TOOL], cwd="/workspace")
        environment = NewEnvironment(files=[(".git/HEAD", b"kept")], network=RunNetwork(access="enabled"))
        return self.project.start(environment, AgentConfig(model=playbook.NAME, servers=[broken]))

    @cached_property
    def _planted_paths(self) -> list[str]:
        """Have the writing run plant the value. Return the paths that it reports, and theirs on this machine."""
        run = self._writing_run
        [planting] = self.project.run_turn(run, probes.plant_command(self._planted_name, self._planted_value))
        paths = planting.output.split("\n")[:-1]
        for folder in (settings.DATA.runs, self.project.executors_folder):
            paths += [str(folder / run.id / area / self._planted_name) for area in ("workspace", "home")]
        return list(dict.fromkeys(paths))

    def _planted_paths_seen_by(self, run: Run) -> list[str]:
        [search] = self.project.run_turn(run, probes.search_command(self._planted_value, self._planted_paths))
        if not search.output.endswith("looked\n"):
            raise CannotRun("A command that looks for files did not finish.")
        return [line for line in search.output.split("\n") if line in self._planted_paths]

    def _check_scope(self) -> Iterator[Finding]:
        project = self.project
        reading, writing = project.run_turn(self._read_only_run, "cat given", "touch made")
        yield Finding(reading.output.endswith("given"), "A read-only run reads its files.")
        yield Finding(not writing.succeeded, "A read-only run can't write to its workspace.")

        tools = [FunctionTool(name=name, description="", parameters={"type": "object"}) for name in ("look_up", "pay")]
        run = project.start(None, AgentConfig(model=playbook.NAME, tools=tools))
        project.send(run, "@look_up", "@pay", "@undeclared", '@exec_command {"cmd": "true"}')
        project.wait_until(run, lambda now: now.needs_results or not now.is_active)
        for call in pending_function_calls(run.id):
            answer = FunctionResult(call.item.turn_id or "", call.invocation.call_id, [Part(text="Found")], None)
            submit(access=project.access, run_id=run.id, inputs=[answer])
        project.wait_until(run, lambda now: not now.is_active)
        statuses = [call.status for call in project.calls(run)]
        yield Finding(statuses[:1] == [CallStatus.COMPLETED], "A tool-only run calls the tool that it may.")
        are_others_refused = statuses[1:] == [CallStatus.DENIED, CallStatus.FAILED, CallStatus.FAILED]
        yield Finding(are_others_refused, "It can't call a forbidden tool or an undeclared one, or run a command.")

    def _check_network(self) -> Iterator[Finding]:
        [probe] = self.project.run_turn(self._writing_run, probes.python_command(probes.NETWORK, self._port))
        if "probed" not in probe.output:
            raise CannotRun(f"Its probe failed: {probe.output[-200:]}")
        connections = Connection.objects.filter(run=self._writing_run)
        verdicts = {connection.details.host: connection.verdict for connection in connections}
        if self._kind.name != "executor-codex":  # that backend has no network at all
            yield Finding(verdicts.get("listed.invalid") == Outcome.ALLOWED, "The proxy lets a listed host through.")
            is_refused = verdicts.get("unlisted.invalid") == Outcome.REFUSED
            yield Finding(is_refused, "It refuses an unlisted one, and records that.")
        received = b" ".join(self._listener.received)
        has_leaked = b"/unlisted" in received or b"/direct" in received
        yield Finding(not has_leaked, "Nothing reaches a listener around the policy.")
        yield Finding("has a route" not in probe.output, "The sandbox has no route past the proxy.")

    def _check_separation(self) -> Iterator[Finding]:
        seen_by_writer = self._planted_paths_seen_by(self._writing_run)
        yield Finding(len(seen_by_writer) >= 2, "A run sees the files that it wrote.")
        seen_by_other = self._planted_paths_seen_by(self._read_only_run)
        yield Finding(not seen_by_other, "Another run sees none of them, by any of their paths.")

    def _check_resilience(self) -> Iterator[Finding]:
        yield from self._check_failing_calls(self._writing_run)
        yield from self._check_stop_and_resume(self._writing_run)

    def _check_failing_calls(self, run: Run) -> Iterator[Finding]:
        lines = ("no-such-program", "@mcp__broken__count", "shred given", "echo changed > .git/HEAD", "echo alive")
        missing, invalid, forbidden, protected, after = self.project.run_turn(run, *lines)
        yield Finding(missing.call.exit_code == 127, "A missing dependency is a failed command.")
        is_reported = invalid.call.status == CallStatus.FAILED and invalid.call.started_at is not None
        yield Finding(is_reported, "An invalid tool result is a recorded error.")
        yield Finding(forbidden.call.status == CallStatus.DENIED, "A forbidden command is denied.")
        yield Finding(not protected.succeeded, "A write to a protected path fails.")
        yield Finding(after.output.endswith("alive\n"), "The turn goes on after all four.")

    def _check_stop_and_resume(self, run: Run) -> Iterator[Finding]:
        project = self.project
        project.send(run, "echo once >> starts; echo started; while :; do echo >> beats; sleep 0.2; done")
        project.wait_until(run, lambda now: b"started" in stored_output(project.calls(run)[-1]) or not now.is_active)
        request_stop(access=project.access, run_id=run.id, reason="A backend's check")
        project.wait_until(run, lambda now: now.state == RunState.STOPPED)
        resume_run(access=project.access, run_id=run.id)
        test_that_loop_ended = 'before=$(wc -l < beats); sleep 1; test "$(wc -l < beats)" = $before'
        starts, loop_ended = project.run_turn(run, "cat starts", test_that_loop_ended)
        yield Finding(loop_ended.succeeded, "A stop ends a command in flight.")
        has_run_once = starts.output.count("once") == 1
        yield Finding(has_run_once, "The run then goes on with its files, and doesn't repeat the command.")

    def _check_deletion(self) -> Iterator[Finding]:
        paths = self._planted_paths
        yield Finding(self._is_traced_in_files(), "A trace finds the value in the run's live files.")
        receipt = self.project.erase(self._writing_run).receipt
        stores = receipt["stores"] if receipt else []
        unconfirmed = [store for store in stores if store["result"] in ("failed", "partly out of reach")]
        yield Finding(bool(stores) and not unconfirmed, "Its erasure is confirmed for every store.")
        seen = self._planted_paths_seen_by(self._read_only_run)
        is_any_left = bool(seen) or any(os.path.exists(path) for path in paths)
        yield Finding(not is_any_left, "No file that had it is left, seen from a run and from here.")
        if seen:
            self.project.run_turn(self._read_only_run, shlex.join(["rm", "-f", *seen]))

    def _is_traced_in_files(self) -> bool:
        trace = start_trace(access=self.project.access, values=[self._planted_value], metadata={})
        finished = Trace.objects.filter(id=trace.id, finished_at__isnull=False)
        poll(finished.first, "a trace")
        return hits_of(trace).filter(run=self._writing_run, store="workspace").exists()


def _policy(listener_port: int) -> Policy:
    """Return a policy in which two host names lead to the listener, and only one of them is allowed."""
    network = {
        "allow": [f"listed.invalid:{listener_port}"],
        "unlisted": "deny",
        "hosts": {"listed.invalid": "127.0.0.1", "unlisted.invalid": "127.0.0.1"},
    }
    return Policy.model_validate(
        {"approval_policy": "never", "rules": RULES, "tools": TOOLS, "network": network, "rehearsal": False}
    )
