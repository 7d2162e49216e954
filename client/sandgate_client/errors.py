"""The client's errors, and how they are made from the server's answers."""

import httpx2


class SandgateError(Exception):
    """The server's refusal, in its own words. If `status` is None, the server could not be reached."""

    def __init__(self, message: str, *, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    @property
    def is_retryable(self) -> bool:
        return self.status is None or self.status >= 500


class StopDeferred(SandgateError):
    """The stop is in force, but the server can't record it yet, so there is no stopped run to return."""

    def __init__(self, message: str, *, is_confirmed: bool) -> None:
        super().__init__(message, status=202)
        self.is_confirmed = is_confirmed


def checked(response: httpx2.Response) -> httpx2.Response:
    """Return the response if it is a success, and raise SandgateError otherwise."""
    if response.is_success:
        return response
    try:
        error = response.json()["error"]
        message = error["message"]
        code = error["code"]
    except (ValueError, KeyError, TypeError):
        url = response.request.url.copy_with(query=None)
        message = f"{url} answered {response.status_code}. Is that Sandgate?"
        code = None
    raise SandgateError(message, status=response.status_code, code=code)


def unreachable(base_url: object, error: httpx2.TransportError) -> SandgateError:
    cause = str(error) or type(error).__name__
    return SandgateError(f"Sandgate at {base_url} can't be reached: {cause}.")
