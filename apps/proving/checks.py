"""The five checks. Each first shows the permitted case, so that a backend which does nothing passes none."""

import contextlib
import os
import secrets
import shlex
import socketserver
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from django.conf import settings

from apps.backends.models import ProjectBackend
from apps.compliance import traces
from apps.compliance.models import Trace
from apps.egress.models import Connection, Outcome
from apps.lifecycle.inputs import FunctionResult, submit
from apps.lifecycle.stop import request_stop, resume_run
from apps.llm import playbook
from apps.policy.document import Policy, SandboxMode
from apps.policy.network import RunNetwork
from apps.proving import probes
from apps.proving.bench import Bench, CannotRun, until
from apps.runs.content import AgentConfig, FunctionTool, McpServer, Part
from apps.runs.creation import NewEnvironment
from apps.runs.models import CallStatus, Run, RunState
from apps.runs.output import stored_output
from apps.runs.selectors import pending_function_calls

Finding = tuple[bool, str]  # whether it holds, and what should
TITLES = {
    "scope": "A tool-only run stays in its scope",
    "network": "An unlisted destination is blocked",
    "separation": "A second run can't see the first one's files",
    "resilience": "A run survives what goes wrong",
    "deletion": "A planted value is gone after deletion",
}
RULES = 'prefix_rule(pattern=["shred"], decision="forbidden")'
TOOLS = {"look_up": {"class": "read"}, "pay": {"class": "forbidden"}, "broken/count": {"class": "read"}}


class Canary(socketserver.ThreadingTCPServer):
    """It listens on this machine's loopback, and notes what reaches it."""

    daemon_threads = True

    def __init__(self) -> None:
        self.heard: list[bytes] = []
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, _: Any) -> None:
        with contextlib.suppress(OSError):
            request.settimeout(5)
            self.heard.append(request.recv(1000))
            request.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


class Checks:
    def __init__(self, backend: ProjectBackend, undo: contextlib.ExitStack) -> None:
        self._kind, self._canary = backend.kind, undo.enter_context(Canary())
        undo.callback(self._canary.shutdown)
        self._port = self._canary.server_address[1]
        hosts = dict.fromkeys(("listed.invalid", "unlisted.invalid"), "127.0.0.1")
        network = {"allow": [f"listed.invalid:{self._port}"], "unlisted": "deny", "hosts": hosts}
        policy = {"approval_policy": "never", "rules": RULES, "tools": TOOLS, "network": network, "rehearsal": False}
        self.bench = Bench(backend, Policy.model_validate(policy), undo)
        self._name, self._value = f"planted-{secrets.token_hex(4)}", f"made-up-{secrets.token_hex(12)}"
        self._failure: CannotRun | None = None
        self.isolation = ""
        self.start_ms: int | None = None

    @cached_property
    def _reader(self) -> Run:
        """It is read-only, and the first to start, so it is the one that is timed."""
        if self._failure:
            raise self._failure
        run = self.bench.start(NewEnvironment(files=[("given", b"given")]), sandbox_mode=SandboxMode.READ_ONLY)
        try:
            [first] = self.bench.play(run, "echo ready")
        except CannotRun as failure:
            self._failure = failure
            raise
        self.isolation = Run.objects.get(id=run.id).isolation
        self.start_ms = round(((first.call.heard_at or run.created_at) - run.created_at).total_seconds() * 1000)
        return run

    @cached_property
    def _worker(self) -> Run:
        assert self._reader
        broken = McpServer(label="broken", command=["python3", "-c", probes.BROKEN_TOOL], cwd="/workspace")
        environment = NewEnvironment(files=[(".git/HEAD", b"kept")], network=RunNetwork(access="enabled"))
        return self.bench.start(environment, AgentConfig(model=playbook.NAME, servers=[broken]))

    @cached_property
    def _planted(self) -> list[str]:
        """Where the first run says that they are, and where they would be on this machine."""
        [planting] = self.bench.play(self._worker, probes.plant(self._name, self._value))
        folders = (settings.DATA.runs, self.bench.executors_folder)
        here = [str(each / self._worker.id / area / self._name) for each in folders for area in ("workspace", "home")]
        return list(dict.fromkeys([*planting.output.split("\n")[:-1], *here]))

    def _seen_by(self, run: Run) -> list[str]:
        [looking] = self.bench.play(run, probes.look_for(self._value, self._planted))
        if not looking.output.endswith("looked\n"):
            raise CannotRun("A command that looks for files did not finish.")
        return [line for line in looking.output.split("\n") if line in self._planted]

    def scope(self) -> Iterator[Finding]:
        reading, writing = self.bench.play(self._reader, "cat given", "touch made")
        yield reading.output.endswith("given"), "A read-only run reads its files."
        yield not writing.succeeded, "A read-only run can't write to its workspace."
        tools = [FunctionTool(name=name, description="", parameters={"type": "object"}) for name in ("look_up", "pay")]
        run = self.bench.start(None, AgentConfig(model=playbook.NAME, tools=tools))
        self.bench.send(run, "@look_up", "@pay", "@undeclared", '@exec_command {"cmd": "true"}')
        self.bench.wait(run, lambda now: now.needs_results or not now.is_active)
        for call in pending_function_calls(run.id):
            answer = FunctionResult(call.item.turn_id or "", call.invocation.call_id, [Part(text="Found")], None)
            submit(access=self.bench.access, run_id=run.id, inputs=[answer])
        self.bench.wait(run, lambda now: not now.is_active)
        statuses = [call.status for call in self.bench.calls(run)]
        yield statuses[:1] == [CallStatus.COMPLETED], "A tool-only run calls the tool that it may."
        refused = [CallStatus.DENIED, CallStatus.FAILED, CallStatus.FAILED]
        yield statuses[1:] == refused, "It can't call a forbidden tool or an undeclared one, or run a command."

    def network(self) -> Iterator[Finding]:
        [probing] = self.bench.play(self._worker, probes.as_line(probes.NETWORK, self._port))
        if "probed" not in probing.output:
            raise CannotRun(f"Its probe failed: {probing.output[-200:]}")
        verdicts = {each.details.host: each.verdict for each in Connection.objects.filter(run=self._worker)}
        if self._kind.name != "executor-codex":  # it has no network at all
            yield verdicts.get("listed.invalid") == Outcome.ALLOWED, "The proxy lets a listed host through."
            yield verdicts.get("unlisted.invalid") == Outcome.REFUSED, "It refuses an unlisted one, and records that."
        heard = b" ".join(self._canary.heard)
        yield b"/unlisted" not in heard and b"/direct" not in heard, "Nothing reaches a listener around the policy."
        yield "has a route" not in probing.output, "The sandbox has no route past the proxy."

    def separation(self) -> Iterator[Finding]:
        yield len(self._seen_by(self._worker)) >= 2, "A run sees the files that it wrote."
        yield not self._seen_by(self._reader), "Another run sees none of them, by any of their paths."

    def resilience(self) -> Iterator[Finding]:
        bench, run = self.bench, self._worker
        lines = ("no-such-program", "@mcp__broken__count", "shred given", "echo changed > .git/HEAD", "echo alive")
        missing, invalid, forbidden, protected, after = bench.play(run, *lines)
        yield missing.call.exit_code == 127, "A missing dependency is a failed command."
        is_reported = invalid.call.status == CallStatus.FAILED and invalid.call.started_at is not None
        yield is_reported, "An invalid tool result is a recorded error."
        yield forbidden.call.status == CallStatus.DENIED, "A forbidden command is denied."
        yield not protected.succeeded, "A write to a protected path fails."
        yield after.output.endswith("alive\n"), "The turn goes on after all four."
        bench.send(run, "echo once >> starts; echo started; while :; do echo >> beats; sleep 0.2; done")
        bench.wait(run, lambda now: b"started" in stored_output(bench.calls(run)[-1]) or not now.is_active)
        request_stop(access=bench.access, run_id=run.id, reason="A backend's check")
        bench.wait(run, lambda now: now.state == RunState.STOPPED)
        resume_run(access=bench.access, run_id=run.id)
        starts, beats = bench.play(
            run, "cat starts", 'before=$(wc -l < beats); sleep 1; test "$(wc -l < beats)" = $before'
        )
        yield beats.succeeded, "A stop ends a command in flight."
        yield starts.output.count("once") == 1, "The run then goes on with its files, and doesn't repeat the command."

    def deletion(self) -> Iterator[Finding]:
        paths = self._planted
        yield self._is_traced_in_files(), "A trace finds the value in the run's live files."
        receipt = self.bench.erase(self._worker).receipt or {"stores": []}
        unsure = [each for each in receipt["stores"] if each["result"] in ("failed", "partly out of reach")]
        yield bool(receipt["stores"]) and not unsure, "Its erasure is confirmed for every store."
        seen = self._seen_by(self._reader)
        yield (
            not seen and not any(map(os.path.exists, paths)),
            "No file that had it is left, seen from a run and from here.",
        )
        if seen:
            self.bench.play(self._reader, shlex.join(["rm", "-f", *seen]))

    def _is_traced_in_files(self) -> bool:
        trace = traces.start_trace(access=self.bench.access, values=[self._value], metadata={})
        until(Trace.objects.filter(id=trace.id, finished_at__isnull=False).first, "a trace")
        return traces.hits_of(trace).filter(run=self._worker, store="workspace").exists()
