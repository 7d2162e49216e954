from apps.egress.models import FAILURES, Cause


class Blocked(Exception):
    """The reason why a connection goes no further. The sandbox, the model and the run's page are all told."""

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
