"""Reading environment variables. An error names the variable and what it should hold."""

import ssl

import environ
from django.core.exceptions import ImproperlyConfigured

from apps.core.addresses import is_web_address
from apps.core.host_names import Destination

env = environ.Env()


def address(name: str, *schemes: str) -> str:
    """Return the URL in a variable, or "". The error doesn't quote it, because it may hold a password."""
    url = env.str(name, "")
    if not url:
        return ""
    is_malformed = url.startswith("http") and not is_web_address(url)
    if is_malformed or not url.startswith(schemes):
        raise ImproperlyConfigured(f"{name} must be a valid address that starts with {' or '.join(schemes)}")
    return url


def web_addresses(name: str) -> list[str]:
    """Return the URLs in a variable, which has commas or spaces between them. A bare host stands for its HTTPS."""
    urls = [text if "://" in text else f"https://{text}" for text in env.str(name, "").replace(",", " ").split()]
    for number, url in enumerate(urls, start=1):
        try:
            is_valid = is_web_address(url) and Destination.of_url(url)
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ImproperlyConfigured(f"Entry {number} of {name} must be one host, or an http:// or https:// address.")
    return urls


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
