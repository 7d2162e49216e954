"""Driving one run through the control API. Each request that changes something has a key, so it can be retried."""

import asyncio
import itertools
import time
from typing import Any

import httpx2

from sandgate_client.errors import SandgateError, checked, unreachable
from sandgate_client.models import Run, ToolCall

WAIT_SECONDS = 20  # for which the server holds an answer back
RETRY_SECONDS = 90


class Call(ToolCall):
    is_settled: bool
    session_id: int | None
    remarks: str
    output: str


class Driver:
    def __init__(self, http_options: dict[str, Any], run_id: str = "") -> None:
        self.run_id, self._turn_id = run_id, ""
        self._options = http_options
        self._http: httpx2.AsyncClient | None = None

    def open(self) -> None:
        """Until it is closed, it keeps its connections."""
        self._http = self._http or httpx2.AsyncClient(**self._options)

    async def close(self) -> None:
        http, self._http, self._turn_id = self._http, None, ""
        if http:
            await http.aclose()

    async def send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Once."""
        try:
            if self._http:
                return checked(await self._http.request(method, path, **options))
            async with httpx2.AsyncClient(**self._options) as http:
                return checked(await http.request(method, path, **options))
        except httpx2.TransportError as error:
            raise unreachable(self._options["base_url"], error) from error

    async def request(self, method: str, path: str = "", **options: Any) -> httpx2.Response:
        """About the run, through a restart of the server."""
        deadline = time.monotonic() + RETRY_SECONDS
        for attempt in itertools.count():
            try:
                return await self.send(method, f"/api/v1/runs/{self.run_id}{path}", **options)
            except SandgateError as error:
                if not error.is_retryable or time.monotonic() > deadline:
                    raise
            await pause(attempt)
        raise AssertionError

    async def run(self) -> Run:
        return Run.model_validate_json((await self.request("GET")).content)

    async def call(self, name: str, arguments: dict[str, Any], key: str, *, step: int = 0, wait: bool = True) -> Call:
        """It waits for as long as a reviewer takes."""
        body = {"name": name, "arguments": arguments, "key": key, "step": step, "turn_id": self._turn_id}
        reply = await self.request("POST", "/tool-calls", json=body, params={"wait": WAIT_SECONDS * wait})
        call = Call.model_validate_json(reply.content)
        self._turn_id = call.turn_id
        while wait and not call.is_settled:
            call = await self.progress(call)
        return call

    async def progress(self, call: Call, seconds: float = WAIT_SECONDS, until: str = "answered") -> Call:
        query = {"wait": min(seconds, WAIT_SECONDS), "until": until}
        return Call.model_validate_json((await self.request("GET", f"/tool-calls/{call.id}", params=query)).content)

    async def tell(self, call: Call, what: str, **body: Any) -> None:
        await self.request("POST", f"/tool-calls/{call.id}/{what}", json=body)

    async def record(self, kind: str, text: str, key: str) -> None:
        await self.request("POST", "/entries", json={"entries": [{"kind": kind, "text": text}], "key": key})

    async def release(self) -> None:
        await self.request("POST", "/release", params={"wait": WAIT_SECONDS})


async def pause(attempt: int) -> None:
    await asyncio.sleep(min(0.05 * 1.5 ** min(attempt, 20), 2))
