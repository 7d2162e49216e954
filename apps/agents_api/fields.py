"""The pieces from which request bodies are made."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Discriminator, Field, StringConstraints

from apps.core.addresses import is_web_address
from apps.core.host_names import Destination


def unsupported(*harmless: object) -> AfterValidator:
    """Refuse a feature that Sandgate lacks. An empty value, or a `harmless` one that leaves it off, is accepted."""

    def check(value: object) -> object:
        if value not in (None, [], {}, *harmless):
            raise ValueError("Sandgate does not support this yet")
        return value

    return AfterValidator(check)


def only_type(*supported: str) -> BeforeValidator:
    """Refuse an unsupported `type` by name, instead of complaining about the fields that go with it."""

    def check(value: Any) -> Any:
        if isinstance(value, dict) and value.get("type", supported[0]) not in supported:
            raise ValueError(f"Sandgate does not support the type {value['type']!r}, only: {', '.join(supported)}")
        return value

    return BeforeValidator(check)


def _tag(value: Any) -> str | None:
    """Return the value's `type` in angle brackets, which keep the tag out of an error's `param`."""
    if not isinstance(value, dict | BaseModel):
        return None
    return f"<{dict(value).get('type')}>"


BY_TYPE = Discriminator(
    _tag,
    custom_error_type="invalid_type",
    custom_error_message="expected an object with a 'type'",
)

Unsupported = Annotated[Any, unsupported()]
MetadataKey = Annotated[str, StringConstraints(min_length=1, max_length=64)]
MetadataValue = Annotated[str, Field(max_length=512)]
Metadata = Annotated[dict[MetadataKey, MetadataValue], Field(max_length=16, fail_fast=True)]


def web_address(url: str) -> str:
    if not is_web_address(url) or has_login(url):
        raise ValueError("give an http:// or https:// address, without a user name or password")
    Destination.of_url(url)  # only for its checks
    return url


def has_login(url: str) -> bool:
    authority = url.split("/")[2]
    return "@" in authority


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
