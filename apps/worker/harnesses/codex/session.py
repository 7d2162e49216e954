"""One Codex process and its thread. It outlasts a task, so that it can wait for a reviewer without a worker."""

import itertools
import time
from typing import Any

from apps.core.ids import new_id
from apps.llm.conversation import ModelError, Note
from apps.runs.content import Invocation, Part
from apps.runs.models import Item, ItemKind, ToolCall
from apps.runs.tool_names import MCP_PREFIX, MCP_PREFIX_IN_CODEX
from apps.worker.harnesses.codex import launch
from apps.worker.harnesses.codex.connection import CodexEnded, Connection, Json, Rpc
from apps.worker.harnesses.codex.exec_server import UNKNOWN_METHOD, ExecServer
from apps.worker.host.lease import Lease
from apps.worker.sandboxes.linked import StderrTail

ANSWER_SECONDS = 60
TICK_SECONDS = 0.02
TOOL_CALL = "item/tool/call"


class Session:
    def __init__(self, lease: Lease, home_files: dict[str, str], options: Json) -> None:
        complaints = StderrTail()
        self.connection = Connection(launch.start(lease, home_files, complaints), complaints)
        self.options, self.exec_server = options, ExecServer()
        self.turn_id = ""  # ours, while Codex works on it
        self.is_open = False
        self.wishes: list[tuple[Rpc, Invocation]] = []  # that are no tool calls yet
        self.waiting: dict[str, Rpc] = {}  # by the id of the tool call
        self.sent_ids: set[str] = set()  # of the messages that it has, and its model hasn't read
        self._ids = itertools.count(1)
        self._thread_id = self._ended_id = ""

    def open(self, lease: Lease, history: list[Json]) -> None:
        client = {"name": "sandgate", "version": "1"}
        self._ask(lease, "initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.connection.app.send(method="initialized")
        tools = [
            tool | {"name": _renamed(tool["name"], MCP_PREFIX, MCP_PREFIX_IN_CODEX)}
            for tool in self.options["dynamicTools"]
        ]
        self._thread_id = self._ask(lease, "thread/start", **self.options | {"dynamicTools": tools})["thread"]["id"]
        if history:
            self._ask(lease, "thread/inject_items", threadId=self._thread_id, items=history)
        self.is_open = True

    def say(self, lease: Lease, items: list[Item], options: Json) -> None:
        """It starts a turn, or steers the one that is under way."""
        parts = (Note.saying(item.text).parts if item.kind == ItemKind.NOTE else item.content.parts for item in items)
        given = [_input(part) for part in itertools.chain(*parts)]
        self.turn_id = lease.run.active_turn_id
        self.sent_ids |= {item.id for item in items}
        turn = self._ask(lease, "turn/start", threadId=self._thread_id, input=given, **options)["turn"]
        self.turn_id = "" if turn["id"] == self._ended_id else lease.run.active_turn_id

    def listen(self, lease: Lease, seconds: float = TICK_SECONDS) -> None:
        """Answers whatever needs no gate."""
        lease.check()
        self.connection.listen(seconds)
        while self.connection.messages:
            rpc = self.connection.messages.popleft()
            is_from_app = rpc.channel is self.connection.app
            if invocation := self._take(rpc) if is_from_app else self.exec_server.take(lease, rpc):
                self.wishes.append((rpc, invocation))

    def deliver(self, call: ToolCall) -> None:
        rpc = self.waiting.pop(call.id, None)
        if rpc and rpc.method == TOOL_CALL:
            content = [
                {"type": "inputImage", "imageUrl": part.image_url}
                if part.image_url
                else {"type": "inputText", "text": part.text or ""}
                for part in call.result
            ]
            rpc.answer(success=True, contentItems=content)
        elif rpc:
            self.exec_server.deliver(rpc, call)

    def _take(self, rpc: Rpc) -> Invocation | None:
        params = rpc.params
        if rpc.method == TOOL_CALL:
            return Invocation.from_model(
                params.get("callId") or new_id("codex"),
                _renamed(params["tool"], MCP_PREFIX_IN_CODEX, MCP_PREFIX),
                params["arguments"],
            )
        if rpc.method in ("item/commandExecution/requestApproval", "item/fileChange/requestApproval"):
            self.exec_server.justifications[params["itemId"]] = params.get("reason") or ""
            rpc.answer(decision="accept")  # that only lets it ask the exec server, where the gate is
        elif rpc.id is not None:
            rpc.refuse("Nobody can answer this here. Ask in a message instead.", UNKNOWN_METHOD)
        elif rpc.method == "turn/completed":
            self.turn_id, self._ended_id = "", params["turn"]["id"]
            if error := params["turn"].get("error"):
                raise ModelError("server_error", f"Codex ended its turn with an error: {error.get('message')}")
        return None

    def _ask(self, lease: Lease, method: str, **params: Any) -> Json:
        self.connection.app.send(id=(request_id := next(self._ids)), method=method, params=params)
        deadline = time.monotonic() + ANSWER_SECONDS
        while request_id not in self.connection.replies:
            if time.monotonic() > deadline:
                raise CodexEnded
            self.listen(lease)
        if error := (reply := self.connection.replies.pop(request_id)).get("error"):
            raise ModelError("invalid_request", f"Codex refused {method}: {error.get('message')}")
        return reply["result"]


def _renamed(name: str, old: str, new: str) -> str:
    return new + name.removeprefix(old) if name.startswith(old) else name


def _input(part: Part) -> Json:
    return {"type": "image", "url": part.image_url} if part.image_url else {"type": "text", "text": part.text}
