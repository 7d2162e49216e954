from apps.egress.models import FAILURES, Cause


class Blocked(Exception):
    """Why a connection goes no further. The sandbox, the model and the run's page are all told."""

    def __init__(self, cause: Cause, because: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause, self.because, self.remedy = cause, because, remedy

    @property
    def status(self) -> int:
        return 502 if self.cause in FAILURES else 400 if self.cause == Cause.BAD_REQUEST else 403
