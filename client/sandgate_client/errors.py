import httpx2


class SandgateError(Exception):
    """The server's refusal, in its own words. Without a `status`, it could not be reached."""

    def __init__(self, message: str, *, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    @property
    def is_retryable(self) -> bool:
        return self.status is None or self.status >= 500


class StopDeferred(SandgateError):
    """The stop is in force, but the server can't record it yet, so there is no stopped run to return."""

    def __init__(self, message: str, *, is_confirmed: bool) -> None:
        super().__init__(message, status=202)
        self.is_confirmed = is_confirmed


def checked(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    try:
        error = response.json()["error"]
        message, code = error["message"], error["code"]
    except (ValueError, KeyError, TypeError):
        message, code = (
            f"{response.request.url.copy_with(query=None)} answered {response.status_code}. Is that Sandgate?",
            None,
        )
    raise SandgateError(message, status=response.status_code, code=code)


def unreachable(base_url: object, error: httpx2.TransportError) -> SandgateError:
    return SandgateError(f"Sandgate at {base_url} can't be reached: {str(error) or type(error).__name__}.")
