"""Reading a tool call's arguments. A model or a client program wrote them, so their size and depth are bounded."""

from typing import Any, TypeVar

import pydantic_core
from pydantic import BaseModel, ValidationError

from apps.runs.content import Invocation

MAX_ARGUMENT_CHARS = 4 * 2**20
MAX_ARGUMENT_DEPTH = 64

Arguments = TypeVar("Arguments", bound=BaseModel)


class MalformedCall(Exception):
    """The call can't be judged. Whoever made it is told the message."""


def arguments_of(invocation: Invocation) -> dict[str, Any]:
    if len(invocation.arguments) > MAX_ARGUMENT_CHARS:
        raise MalformedCall(f"the arguments are over {MAX_ARGUMENT_CHARS:,} characters")
    try:
        value = pydantic_core.from_json(invocation.arguments, allow_inf_nan=False)
    except ValueError as error:
        raise MalformedCall(f"the arguments are not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise MalformedCall("the arguments must be a JSON object")
    if _depth(value) > MAX_ARGUMENT_DEPTH:
        raise MalformedCall(f"the arguments are nested over {MAX_ARGUMENT_DEPTH} deep")
    return value


def parse_arguments(invocation: Invocation, shape: type[Arguments]) -> Arguments:
    """Validate the arguments against `shape`. One that is null counts as left out."""
    given = {name: value for name, value in arguments_of(invocation).items() if value is not None}
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            place = ".".join(map(str, problem["loc"]))
            problems.append(f"{place}: {problem['msg']}")
        raise MalformedCall("; ".join(problems)) from error


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, children), default=0)
