"""Errors that a caller can act on. Pages and both APIs show their messages as they are."""

# The JSON Schema of `SandgateError.envelope()`, for the OpenAPI documents.
ENVELOPE_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["message", "type", "code", "param"],
            "properties": {
                "message": {"type": "string"},
                "type": {"type": "string"},
                "code": {"type": "string"},
                "param": {"type": ["string", "null"]},
            },
        }
    },
}


class SandgateError(Exception):
    status = 400
    code = "invalid_request_error"

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param

    def envelope(self) -> dict[str, dict[str, str | None]]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": self.message, "type": kind, "code": self.code, "param": self.param}}


class BadRequest(SandgateError):
    pass


class Unauthorized(SandgateError):
    status = 401
    code = "invalid_api_key"


class Forbidden(SandgateError):
    status = 403
    code = "permission_denied"


class NotFound(SandgateError):
    status = 404
    code = "not_found"


class MethodNotAllowed(SandgateError):
    status = 405
    code = "method_not_allowed"


class Conflict(SandgateError):
    status = 409
    code = "conflict"


class TooLarge(SandgateError):
    status = 413
    code = "request_too_large"


class TooFrequent(SandgateError):
    status = 429
    code = "rate_limit_exceeded"


class ServerError(SandgateError):
    status = 500
    code = "server_error"


class Unavailable(SandgateError):
    status = 503
    code = "service_unavailable"


class DiskFull(SandgateError):
    """A write was refused because it would reach the disk's reserve."""

    status = 507
    code = "disk_full"

    def __init__(self) -> None:
        super().__init__("The server's disk has too little room for this. Try again once some has been freed.")
