"""Driving one run through the control API. Each request that changes something has a key, so it can be retried."""

import asyncio
import contextlib
import logging
import time
from typing import Any

import httpx2

from sandgate_client.errors import SandgateError, checked, unreachable
from sandgate_client.models import Approval, Run, ToolCall

WAIT_SECONDS = 20  # how long the server may hold an answer back while it waits for a call
FIRST_WAIT_SECONDS = 2  # after this long, the client looks whether the call waits for a reviewer
RETRY_SECONDS = 90

logger = logging.getLogger("sandgate_client")


class Call(ToolCall):
    """A tool call with its progress. It is settled once it has its answer or, for a function, once it may run."""

    is_settled: bool
    session_id: int | None
    remarks: str
    output: str


class Driver:
    def __init__(self, http_options: dict[str, Any], run_id: str = "") -> None:
        self.run_id = run_id
        self._turn_id = ""
        self._options = http_options
        self._logged_approval_ids: set[str] = set()
        self._http: httpx2.AsyncClient | None = None

    def open(self) -> None:
        """Keep connections open from now until `close`. Otherwise each request makes its own."""
        self._http = self._http or httpx2.AsyncClient(**self._options)

    async def close(self) -> None:
        http = self._http
        self._http = None
        self._turn_id = ""
        if http:
            await http.aclose()

    async def send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Send a request to any path of the server, without retrying it."""
        try:
            if self._http:
                return checked(await self._http.request(method, path, **options))
            async with httpx2.AsyncClient(**self._options) as http:
                return checked(await http.request(method, path, **options))
        except httpx2.TransportError as error:
            raise unreachable(self._options["base_url"], error) from error

    async def request(self, method: str, path: str = "", **options: Any) -> httpx2.Response:
        """Send a request to one of the run's routes, and retry it for long enough to outlast a server's restart."""
        deadline = time.monotonic() + RETRY_SECONDS
        attempt = 0
        while True:
            try:
                return await self.send(method, f"/api/v1/runs/{self.run_id}{path}", **options)
            except SandgateError as error:
                if not error.is_retryable or time.monotonic() > deadline:
                    raise
            await back_off(attempt)
            attempt += 1

    async def fetch_run(self) -> Run:
        reply = await self.request("GET")
        return Run.model_validate_json(reply.content)

    async def call(self, name: str, arguments: dict[str, Any], key: str, *, step: int = 0, wait: bool = True) -> Call:
        """Send a tool call. With `wait`, return once it is settled, however long a reviewer takes."""
        body = {"name": name, "arguments": arguments, "key": key, "step": step, "turn_id": self._turn_id}
        seconds = FIRST_WAIT_SECONDS if wait else 0
        reply = await self.request("POST", "/tool-calls", json=body, params={"wait": seconds})
        call = Call.model_validate_json(reply.content)
        self._turn_id = call.turn_id
        while wait and not call.is_settled:
            call = await self.progress(call)
        return call

    async def progress(self, call: Call, seconds: float = WAIT_SECONDS, until: str = "answered") -> Call:
        await self.log_pending_requests()
        query = {"wait": min(seconds, WAIT_SECONDS), "until": until}
        reply = await self.request("GET", f"/tool-calls/{call.id}", params=query)
        return Call.model_validate_json(reply.content)

    async def log_pending_requests(self) -> None:
        """Log each request's link once. It is a warning, which Python prints even if the program set up no logging."""
        with contextlib.suppress(SandgateError):  # the wait itself reports a server that is away
            reply = await self.send("GET", "/api/v1/approvals", params={"run": self.run_id, "status": "pending"})
            for approval in map(Approval.model_validate, reply.json()["data"]):
                if approval.id not in self._logged_approval_ids:
                    self._logged_approval_ids.add(approval.id)
                    logger.warning("Waiting for a reviewer: %s", approval.url)

    async def kill(self, call: Call) -> None:
        await self.request("POST", f"/tool-calls/{call.id}/kill", json={})

    async def claim(self, call: Call, key: str) -> None:
        """Claim the right to run a function. The server grants it to one key only."""
        await self.request("POST", f"/tool-calls/{call.id}/claim", json={"key": key})

    async def report_result(self, call: Call, output: str) -> None:
        await self.request("POST", f"/tool-calls/{call.id}/result", json={"output": output})

    async def add_entry(self, kind: str, text: str, key: str) -> None:
        """Add to the conversation that reviewers read."""
        await self.request("POST", "/entries", json={"entries": [{"kind": kind, "text": text}], "key": key})

    async def release(self) -> None:
        await self.request("POST", "/release", params={"wait": WAIT_SECONDS})


async def back_off(attempt: int) -> None:
    """Sleep for longer after each attempt, up to two seconds."""
    exponent = min(attempt, 20)  # a wait for a reviewer has no end, and the power would overflow
    await asyncio.sleep(min(0.05 * 1.5**exponent, 2))
