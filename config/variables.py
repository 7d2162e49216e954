"""Reading environment variables. An error names the variable and what it should hold."""

import ssl

import environ
from django.core.exceptions import ImproperlyConfigured

from apps.core.addresses import is_web_address

env = environ.Env()


def address(name: str, *schemes: str) -> str:
    """Its value may hold a password, so the error doesn't quote it."""
    url = env.str(name, "")
    if url and (not url.startswith(schemes) or (url.startswith("http") and not is_web_address(url))):
        raise ImproperlyConfigured(f"{name} must be a valid address that starts with {' or '.join(schemes)}")
    return url


def positive_number(name: str, default: int) -> int:
    text = env.str(name, "") or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise ImproperlyConfigured(f"{name} must be a whole number above zero, not {text!r}.")
    return int(text)


def certificate_file(name: str) -> str:
    if path := env.str(name, ""):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except OSError as error:
            raise ImproperlyConfigured(f"{name} must name a file of PEM certificates. {path}: {error}") from error
    return path
