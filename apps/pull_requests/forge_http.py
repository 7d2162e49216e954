"""Requests to a forge with its token. They pass the address guard, and follow no redirect."""

import asyncio
from typing import Any, TypeVar

import httpx2
from django.db import connection
from pydantic import TypeAdapter, ValidationError

from apps.core.errors import Conflict
from apps.core.host_names import Destination
from apps.core.masking import Secrets
from apps.core.text import shorten, well_formed
from apps.egress import outbound
from apps.egress.blocked import Blocked
from apps.egress.dialer import Dialer, Route
from apps.egress.gateway import egress_thread
from apps.egress.git import wire
from apps.egress.git.remote import Remote
from apps.egress.models import Cause
from apps.forges.models import Forge
from apps.policy.network import refusal_by_project
from apps.policy.rules import compile_rules
from apps.policy.versions import current_policy

T = TypeVar("T")
ANSWER_SECONDS = 30
MAX_REASON_CHARS = 400
PUSH_TYPE = b"application/x-git-receive-pack-request"


class ForgeProblem(Conflict):
    """The forge refused, or could not be asked."""

    def __init__(self, message: str, http_status: int | None = None) -> None:
        super().__init__(message)
        self.http_status = http_status

    @classmethod
    def of(cls, blocked: Blocked) -> "ForgeProblem":
        return cls(f"{blocked.because} {blocked.remedy}".strip())

    @property
    def is_refusal(self) -> bool:
        """Whether the forge is known not to have done what it was asked."""
        return self.http_status is not None and 400 <= self.http_status < 500


class ForgeHttp:
    def __init__(self, forge: Forge, token: str) -> None:
        _, self._policy = current_policy(forge.project_id)
        self._forge = forge
        self._token = token

    async def connect(self, destination: Destination) -> Route:
        """An admin has named this host, so the policy need not allow it too. What the policy denies stays denied."""
        if refusal := refusal_by_project(self._policy, compile_rules(self._policy.rules), destination):
            raise Blocked(Cause.POLICY, refusal.because, refusal.remedy)
        try:
            return await Dialer().dial(destination, self._policy.network.hosts.get(destination.host))
        except Blocked as blocked:
            because = f"The forge at {destination.entry} can't be reached. {blocked.because}"
            raise Blocked(blocked.cause, because, blocked.remedy) from None

    def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Return a successful response, or raise ForgeProblem. `path` is below the address of the API."""
        headers = {"Authorization": f"Bearer {self._token}", "Accept": "application/json", "User-Agent": "Sandgate"}
        response = self._answer_to(httpx2.Request(method, self._forge.api_url + path, headers=headers, **options))
        if not response.is_success:
            raise ForgeProblem(self._explain(response), response.status_code)
        return response

    def push_nothing(self, remote: Remote) -> None:
        """Send an empty push, as git does to try its login. Raise ForgeProblem unless the forge takes it."""
        headers = [*remote.headers, (b"Content-Type", PUSH_TYPE), (b"User-Agent", b"Sandgate")]
        request = httpx2.Request("POST", f"{remote.url}/git-receive-pack", headers=headers, content=wire.END)
        status = self._answer_to(request).status_code
        if blocked := remote.problem_with(status):
            raise ForgeProblem(ForgeProblem.of(blocked).message, status)

    def read(self, response: httpx2.Response, shape: type[T]) -> T:
        try:
            return TypeAdapter(shape).validate_json(response.content)
        except ValidationError:
            problem = f"{self._forge.api_url} does not answer as {self._forge.get_kind_display()} does."
            raise ForgeProblem(f"{problem} Check the forge's kind and address.") from None

    def _answer_to(self, request: httpx2.Request) -> httpx2.Response:
        if not connection.in_atomic_block:
            connection.close()  # a slow forge must not hold a connection to Postgres
        try:
            return egress_thread.submit(self._send(request)).result()
        except Blocked as blocked:
            raise ForgeProblem.of(blocked) from None

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                response = await outbound.send(request, self.connect)
                try:
                    await response.aread()
                finally:
                    await response.aclose()
        except TimeoutError:
            raise Blocked(Cause.UNREACHABLE, f"The forge did not answer within {ANSWER_SECONDS} seconds.") from None
        return response

    def _explain(self, response: httpx2.Response) -> str:
        status = response.status_code
        if status < 400:
            return f"The forge answered with a redirect ({status}), which the token never follows. Use the new address."
        if status == 401:
            return "The forge refused the token (401): it is wrong, expired or revoked. An admin can replace it."
        if status >= 500:
            return f"The forge is not working: it answered {status}. Try again later."
        reason = Secrets([self._token]).mask_text(well_formed(_reason_in(response)))
        return f"The forge refused ({status}). {shorten(reason, MAX_REASON_CHARS)}".strip()


def _reason_in(response: httpx2.Response) -> str:
    """Return the forge's own words. Each kind has them in other fields, as one text or as several."""
    try:
        answer = response.json()
    except (ValueError, RecursionError):
        return ""
    if not isinstance(answer, dict):
        return ""
    texts = []
    for name in ("message", "errors", "error", "error_description"):
        value = answer.get(name) or []
        for each in value if isinstance(value, list) else [value]:
            texts.append(str(each.get("message", each) if isinstance(each, dict) else each))
    sentences = [" ".join(text.split()).removesuffix(".") for text in texts]
    return " ".join(f"{sentence}." for sentence in sentences)
