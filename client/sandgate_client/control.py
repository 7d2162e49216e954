"""A typed client for the control API."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self, TypeVar

import httpx2

from sandgate_client.errors import StopDeferred, checked, unreachable
from sandgate_client.models import Approval, AuditEntry, Erasure, Preview, Resource, Run, ToolCall, Trace
from sandgate_client.settings import http_options

R = TypeVar("R", bound=Resource)
Scope = Literal["once", "run", "project"]


class Sandgate:
    """A client that acts as the owner of its token.

    A list fetches its pages as it is read. A request that the server refuses raises SandgateError.
    """

    def __init__(self, base_url: str | None = None, api_key: str | None = None) -> None:
        self._http = httpx2.Client(**http_options(base_url, api_key))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Send a request to any route under /api/v1."""
        try:
            return checked(self._http.request(method, f"/api/v1{path}", **options))
        except httpx2.TransportError as error:
            raise unreachable(self._http.base_url, error) from error

    def runs(self, *, state: str | None = None) -> Iterator[Run]:
        return self._list(Run, "/runs", state=state)

    def run(self, run_id: str) -> Run:
        return self._get(Run, f"/runs/{run_id}")

    def stop(self, run_id: str, reason: str) -> Run:
        """Stop the run. If the server's database can't write, the stop still works, and this raises StopDeferred."""
        response = self.request("POST", f"/runs/{run_id}/stop", json={"reason": reason})
        if response.status_code == httpx2.codes.ACCEPTED:
            answer = response.json()
            raise StopDeferred(answer["message"], is_confirmed=answer["is_confirmed"])
        return Run.model_validate_json(response.content)

    def pause(self, run_id: str) -> Run:
        return self._post(Run, f"/runs/{run_id}/pause")

    def resume(self, run_id: str) -> Run:
        return self._post(Run, f"/runs/{run_id}/resume")

    def tool_calls(self, run_id: str) -> Iterator[ToolCall]:
        return self._list(ToolCall, f"/runs/{run_id}/tool-calls")

    def output(self, run_id: str, call_id: str) -> bytes:
        return self.request("GET", f"/runs/{run_id}/tool-calls/{call_id}/output").content

    def approvals(self, *, run_id: str | None = None, status: str | None = None) -> Iterator[Approval]:
        return self._list(Approval, "/approvals", run=run_id, status=status)

    def approval(self, approval_id: str) -> Approval:
        return self._get(Approval, f"/approvals/{approval_id}")

    def approve(self, approval: Approval, reason: str = "", *, scope: Scope = "once") -> Approval:
        """Approve the request. Pass the approval as you read it, because a decision is bound to its digest."""
        return self._decide(approval, decision="approve", reason=reason, scope=scope)

    def deny(self, approval: Approval, reason: str = "") -> Approval:
        return self._decide(approval, decision="deny", reason=reason)

    def request_port(self, run_id: str, port: int, *, minutes: int = 60) -> Preview:
        return self._post(Preview, f"/runs/{run_id}/previews", port=port, minutes=minutes)

    def previews(self, run_id: str) -> Iterator[Preview]:
        return self._list(Preview, f"/runs/{run_id}/previews")

    def audit(self, *, run_id: str | None = None) -> Iterator[AuditEntry]:
        return self._list(AuditEntry, "/audit", run=run_id)

    def start_trace(self, value: str) -> Trace:
        return self._post(Trace, "/traces", value=value)

    def trace(self, trace_id: str) -> Trace:
        return self._get(Trace, f"/traces/{trace_id}")

    def erase(self, run_ids: Sequence[str], reason: str) -> Erasure:
        return self._post(Erasure, "/erasures", run_ids=list(run_ids), reason=reason)

    def erasure(self, erasure_id: str) -> Erasure:
        return self._get(Erasure, f"/erasures/{erasure_id}")

    def _decide(self, approval: Approval, **decision: str) -> Approval:
        return self._post(Approval, f"/approvals/{approval.id}/decision", digest=approval.digest, **decision)

    def _get(self, kind: type[R], path: str) -> R:
        return kind.model_validate_json(self.request("GET", path).content)

    def _post(self, kind: type[R], path: str, **body: Any) -> R:
        return kind.model_validate_json(self.request("POST", path, json=body).content)

    def _list(self, kind: type[R], path: str, **filters: str | None) -> Iterator[R]:
        query = {name: value for name, value in filters.items() if value}
        query["limit"] = "100"
        while True:
            page = self.request("GET", path, params=query).json()
            yield from map(kind.model_validate, page["data"])
            if not page["has_more"]:
                return
            query["after"] = page["data"][-1]["id"]
