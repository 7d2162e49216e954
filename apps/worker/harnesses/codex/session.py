"""One Codex process and its thread, which is Codex's word for a conversation.

A session outlasts a task, so that Codex can wait for a reviewer without taking one of the worker's slots.
"""

import itertools
import time
from typing import Any

from apps.core.ids import new_id
from apps.llm.conversation import Note
from apps.llm.errors import ModelError
from apps.runs.content import Invocation, Part
from apps.runs.models import Item, ItemKind, ToolCall
from apps.runs.tool_names import MCP_PREFIX, MCP_PREFIX_IN_CODEX
from apps.worker.harnesses.codex import launch
from apps.worker.harnesses.codex.connection import UNKNOWN_METHOD, CodexEnded, Connection, Json, Rpc
from apps.worker.harnesses.codex.exec_server import ExecServer
from apps.worker.host.lease import Lease
from apps.worker.sandboxes.stdio_program import StderrTail

ANSWER_SECONDS = 60
POLL_SECONDS = 0.02
TOOL_CALL = "item/tool/call"
APPROVAL_METHODS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")


class Session:
    def __init__(self, lease: Lease, home_files: dict[str, str], options: Json) -> None:
        """Start the process. `options` are those of the thread, which `open` then starts."""
        stderr = StderrTail()
        self.connection = Connection(launch.start(lease, home_files, stderr), stderr)
        self.exec_server = ExecServer()
        self.options = options
        self.turn_id = ""  # the id of the run's turn, while Codex works on it
        self.requested_calls: list[tuple[Rpc, Invocation]] = []  # asked for, but not yet stored as tool calls
        self.awaited_calls: dict[str, Rpc] = {}  # the requests that wait for a result, by the id of their tool call
        self.sent_item_ids: set[str] = set()  # the messages that Codex has, but that its model hasn't read
        self._is_open = False
        self._request_ids = itertools.count(1)
        self._thread_id = ""
        self._completed_codex_turn_id = ""

    def can_serve(self, turn_id: str) -> bool:
        """Return False if Codex has ended, never got its thread, or still works on a turn that was cancelled."""
        return self.connection.is_alive and self._is_open and self.turn_id in ("", turn_id)

    def open(self, lease: Lease, history: list[Json]) -> None:
        """Start Codex's thread, with the conversation so far."""
        client = {"name": "sandgate", "version": "1"}
        self._request(lease, "initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.connection.app_server.send(method="initialized")
        tools = [
            tool | {"name": _replace_prefix(tool["name"], MCP_PREFIX, MCP_PREFIX_IN_CODEX)}
            for tool in self.options["dynamicTools"]
        ]
        options = self.options | {"dynamicTools": tools}
        self._thread_id = self._request(lease, "thread/start", **options)["thread"]["id"]
        if history:
            self._request(lease, "thread/inject_items", threadId=self._thread_id, items=history)
        self._is_open = True

    def send_input(self, lease: Lease, items: list[Item], options: Json) -> None:
        """Send messages and notes. They start a turn of Codex's, or steer the one that is under way."""
        inputs = [_as_input(part) for item in items for part in _parts_of(item)]
        self.turn_id = lease.run.active_turn_id
        self.sent_item_ids.update(item.id for item in items)
        codex_turn = self._request(lease, "turn/start", threadId=self._thread_id, input=inputs, **options)["turn"]
        # A turn can complete while we wait for that reply. It may be this turn, or the one before it.
        is_completed = codex_turn["id"] == self._completed_codex_turn_id
        self.turn_id = "" if is_completed else lease.run.active_turn_id

    def listen(self, lease: Lease, seconds: float = POLL_SECONDS) -> None:
        """Read from Codex. Answer whatever needs no gate, and add the rest to `requested_calls`."""
        lease.check()
        self.connection.listen(seconds)
        while self.connection.messages:
            rpc = self.connection.messages.popleft()
            if rpc.channel is self.connection.app_server:
                invocation = self._handle(rpc)
            else:
                invocation = self.exec_server.handle(lease, rpc)
            if invocation:
                self.requested_calls.append((rpc, invocation))

    def deliver_result(self, call: ToolCall) -> None:
        rpc = self.awaited_calls.pop(call.id, None)
        if rpc is None:  # an earlier session asked for the call
            return
        if rpc.method == TOOL_CALL:
            rpc.answer(success=True, contentItems=[_as_result(part) for part in call.result])
        else:
            self.exec_server.deliver_result(rpc, call)

    def _handle(self, rpc: Rpc) -> Invocation | None:
        """Return the tool call that a message from the app server needs. If it needs none, act on it now."""
        params = rpc.params
        if rpc.method == TOOL_CALL:
            call_id = params.get("callId") or new_id("codex")
            name = _replace_prefix(params["tool"], MCP_PREFIX_IN_CODEX, MCP_PREFIX)
            return Invocation.from_model(call_id, name, params["arguments"])
        if rpc.method in APPROVAL_METHODS:
            self.exec_server.justifications[params["itemId"]] = params.get("reason") or ""
            rpc.answer(decision="accept")  # that only lets Codex ask the exec server, where the gate is
        elif rpc.id is not None:
            rpc.refuse("Nobody can answer this here. Ask in a message instead.", UNKNOWN_METHOD)
        elif rpc.method == "turn/completed":
            self._completed_codex_turn_id = params["turn"]["id"]
            self.turn_id = ""
            if error := params["turn"].get("error"):
                raise ModelError("server_error", f"Codex ended its turn with an error: {error.get('message')}")
        return None

    def _request(self, lease: Lease, method: str, **params: Any) -> Json:
        """Send a request to the app server, and return its result."""
        request_id = next(self._request_ids)
        self.connection.app_server.send(id=request_id, method=method, params=params)
        deadline = time.monotonic() + ANSWER_SECONDS
        while request_id not in self.connection.replies:
            if time.monotonic() > deadline:
                raise CodexEnded
            self.listen(lease)
        reply = self.connection.replies.pop(request_id)
        if error := reply.get("error"):
            raise ModelError("invalid_request", f"Codex refused {method}: {error.get('message')}")
        return reply["result"]


def _replace_prefix(name: str, old: str, new: str) -> str:
    return new + name.removeprefix(old) if name.startswith(old) else name


def _parts_of(item: Item) -> list[Part]:
    return Note.saying(item.text).parts if item.kind == ItemKind.NOTE else item.content.parts


def _as_input(part: Part) -> Json:
    if part.image_url:
        return {"type": "image", "url": part.image_url}
    return {"type": "text", "text": part.text}


def _as_result(part: Part) -> Json:
    if part.image_url:
        return {"type": "inputImage", "imageUrl": part.image_url}
    return {"type": "inputText", "text": part.text or ""}
