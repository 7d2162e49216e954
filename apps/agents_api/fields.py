"""The pieces from which request bodies are made."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Discriminator, Field, StringConstraints

from apps.core.addresses import is_web_address
from apps.core.hosts import Destination


def unsupported(*harmless: object) -> AfterValidator:
    """For a feature that Sandgate lacks. A value that leaves it off asks for nothing, and is fine."""

    def check(value: object) -> object:
        if value not in (None, [], {}, *harmless):
            raise ValueError("Sandgate does not support this yet")
        return value

    return AfterValidator(check)


def only_type(*supported: str) -> BeforeValidator:
    """Names an unsupported type, instead of complaining about the fields that go with it."""

    def check(value: Any) -> Any:
        if isinstance(value, dict) and value.get("type", supported[0]) not in supported:
            raise ValueError(f"Sandgate does not support the type {value['type']!r}, only: {', '.join(supported)}")
        return value

    return BeforeValidator(check)


def _tag(value: Any) -> str | None:
    """In angle brackets, which keeps it out of an error's `param`."""
    return f"<{dict(value).get('type')}>" if isinstance(value, dict | BaseModel) else None


BY_TYPE = Discriminator(
    _tag,
    custom_error_type="invalid_type",
    custom_error_message="expected an object with a 'type'",
)

Unsupported = Annotated[Any, unsupported()]
Metadata = Annotated[
    dict[Annotated[str, StringConstraints(min_length=1, max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=16, fail_fast=True),
]


def web_address(url: str) -> str:
    if not is_web_address(url) or "@" in url.split("/")[2]:
        raise ValueError("give an http:// or https:// address, without a user name or password")
    Destination.of_url(url)
    return url
