"""The domain under which each preview has a host name of its own."""

import re
from urllib.parse import urlsplit

SECOND_LEVELS = ("ac", "co", "com", "edu", "go", "gov", "ne", "net", "or", "org")
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def preview_url(given: str, public_url: str) -> str:
    """With `*` for a preview's name, or "" if there can be none. Raises ValueError."""
    public = urlsplit(public_url)
    if not given:
        is_local = public.scheme == "http" and public.hostname in LOOPBACK
        return f"http://*.localhost{f':{public.port}' if public.port else ''}" if is_local else ""
    if not (
        match := re.fullmatch(
            r"https?://\*\.([a-z0-9-]+(?:\.[a-z0-9-]+)*)(?::\d{1,5})?", url := given.lower().rstrip("/")
        )
    ):
        raise ValueError("must look like https://*.example-previews.net")
    if match[1] != "localhost" and _site(match[1]) == _site(public.hostname or ""):
        raise ValueError("must be under another domain than the dashboard, or a preview could set and use its cookies")
    return url


def _site(host: str) -> list[str]:
    """The registered domain, as far as that can be told without the public suffix list."""
    labels = host.split(".")
    return labels[-3:] if len(labels[-1]) == 2 and len(labels) > 2 and labels[-2] in SECOND_LEVELS else labels[-2:]
