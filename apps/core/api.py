"""What both HTTP APIs share: strict parsing, the error envelope and list parameters."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, HttpError, ValidationError, ValidationErrorContext
from ninja.openapi.schema import OpenAPISchema
from ninja.parser import Parser
from pydantic import BaseModel, ConfigDict, Field

from apps.core.errors import (
    ENVELOPE_SCHEMA,
    BadRequest,
    MethodNotAllowed,
    SandgateError,
    ServerError,
    Unauthorized,
)
from apps.core.form_limits import form_refusal
from apps.core.ids import ID_BODY
from apps.core.json_bodies import parse_object
from apps.core.outages import outage_behind
from apps.core.text import shorten

logger = logging.getLogger(__name__)
API_PREFIXES = ("/v1/", "/api/")


class Body(BaseModel):
    """A field that we don't know is an error, so nothing that a caller asks for is silently dropped."""

    model_config = ConfigDict(extra="forbid")


class ListQuery(BaseModel):
    limit: int = Field(20, ge=1, le=100)
    after: str | None = Field(None, pattern=f"^[a-z]+_{ID_BODY}$")


def refuse_other_filters(names: Iterable[str], *known: str) -> None:
    """Refuse an unknown filter, because a mistyped one would otherwise match everything."""
    for name in names:
        if name not in (*known, *ListQuery.model_fields):
            raise BadRequest(f"Sandgate does not support the filter '{name}'.", param=name)


class StrictParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return parse_object(request.body)


def error_response(error: SandgateError) -> HttpResponse:
    # OpenAI's SDKs would otherwise retry a 409.
    headers = {"x-should-retry": "false"} if error.status < 500 else {}
    return JsonResponse(error.envelope(), status=error.status, headers=headers)


def wrap_refused_methods(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Put a 405 in the error envelope. This is middleware, because Ninja answers before our handlers run."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if response.status_code != 405 or not request.path.startswith(API_PREFIXES):
            return response
        wrapped = error_response(MethodNotAllowed(f"This route takes {response['Allow']}, not {request.method}."))
        wrapped["Allow"] = response["Allow"]
        return wrapped

    return middleware


class _Api(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        """Add the error response to every route. Ninja describes only what a view returns, not what it raises."""
        schema = super().get_openapi_schema(**options)
        schema["components"]["schemas"]["Error"] = ENVELOPE_SCHEMA
        content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
        for methods in schema["paths"].values():
            for operation in methods.values():
                operation["responses"]["4XX"] = {"description": "Refused", "content": content}
        return schema

    def validation_error_from_error_contexts(self, error_contexts: list[ValidationErrorContext]) -> ValidationError:
        """Keep only the first problem, which is all that we report. Ninja makes dicts of them all, however many."""
        model = error_contexts[0].model
        problems = error_contexts[0].pydantic_validation_error
        listed = problems.json(include_url=False, include_context=False, include_input=False)
        first, _ = json.JSONDecoder().raw_decode(listed, len("["))  # this parses only the list's first item
        place = tuple(first["loc"])
        first["loc"] = (model.__ninja_param_source__, *model.__ninja_flatten_map_reverse__.get(place, place))
        return ValidationError([first])


def make_api(**options: Any) -> NinjaAPI:
    api = _Api(parser=StrictParser(), docs_url=None, **options)
    for kind in (Exception, HttpError, ValidationError):
        api.add_exception_handler(kind, _handle_error)
    return api


def _handle_error(request: HttpRequest, error: Any) -> HttpResponse:
    return error_response(_as_sandgate_error(error))


def _as_sandgate_error(error: Exception) -> SandgateError:
    if isinstance(error, SandgateError):
        return error
    if isinstance(error, ValidationError):
        return _invalid_field(error.errors[0])
    if isinstance(error, AuthenticationError):
        return Unauthorized("Send an API token in the header 'Authorization: Bearer TOKEN'.")
    if isinstance(error, HttpError) and isinstance(error.__cause__, SandgateError):  # from our parser
        return error.__cause__
    if refusal := form_refusal(error):
        return refusal
    if isinstance(error, HttpError):
        return BadRequest(f"The request body is not valid JSON: {error.__cause__}.")
    logger.error("An API request failed", exc_info=error)
    return outage_behind(error) or ServerError("Sandgate failed to handle the request. The web log has the details.")


def _invalid_field(problem: Mapping[str, Any]) -> BadRequest:
    param = _param_name(problem["loc"])
    if problem["type"] == "extra_forbidden":
        return BadRequest(f"Sandgate does not support the field '{param}'.", param=param)
    if problem["type"] == "model_type":
        return BadRequest(f"Invalid '{param}': expected an object.", param=param)
    is_whole_body = len(problem["loc"]) == 2 and problem["loc"][0] == "body"
    if problem["type"] == "missing" and is_whole_body:
        return BadRequest("The request needs a JSON body.")
    if problem["type"] == "missing":
        return BadRequest(f"'{param}' is required.", param=param)
    cause = shorten(problem["msg"].removeprefix("Value error, "), 500)
    return BadRequest(f"Invalid '{param}': {cause}.", param=param)


def _param_name(location: Sequence[str | int]) -> str:
    """Return the path of a field as the caller wrote it, such as `tools[0].name`."""
    # A location starts with the source, such as "body". The name of the view's argument follows, if there is a path.
    parts = location[2:] or location[1:]
    name = ""
    for part in parts:
        if isinstance(part, int):
            name += f"[{part}]"
        elif not part.startswith(("<", "[key]")):  # these are the tags of unions and of a dict's keys
            name += f".{part}"
    return shorten(name.lstrip("."), 200)
