import re
from dataclasses import dataclass, field

from apps.egress.models import FAILURES, Cause

MAX_REASON_LENGTH = 400


@dataclass(frozen=True)
class Answer:
    """An HTTP response that the proxy gives in place of the host's."""

    status: int
    reason: str
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: list[tuple[str, str]] = field(default_factory=list)


class Blocked(Exception):
    """Why a connection or a request goes no further. The sandbox, the model and the run's page are all told."""

    def __init__(self, cause: Cause, because: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.because = because
        self.remedy = remedy

    @property
    def status(self) -> int:
        """Return the HTTP status with which the proxy answers."""
        if self.cause in FAILURES:
            return 502
        if self.cause == Cause.BAD_REQUEST:
            return 400
        return 403

    def as_answer(self, not_done: str) -> Answer:
        """The status line has the reason too, since after CONNECT many clients show no more."""
        printable = re.sub(r"[^ -~]", "?", f"Sandgate: {self.because}")
        body = f"Sandgate did not {not_done}. {self.because}\n{self.remedy}\n".encode()
        return Answer(self.status, printable[:MAX_REASON_LENGTH].strip(), body)


class RequestRefused(Exception):
    """One request goes no further, which is recorded already. Its connection ends, but stays on record as allowed."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer.status)
        self.answer = answer
