"""The domain under which each preview has a host name of its own."""

import re
from urllib.parse import urlsplit

from publicsuffixlist import PublicSuffixList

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
    if match[1] != "localhost" and _shares_site(match[1], public.hostname or ""):
        raise ValueError("must be under another domain than the dashboard, or a preview could set and use its cookies")
    return url


def _shares_site(preview_domain: str, dashboard: str) -> bool:
    """Browsers share cookies within a registered domain, which they find with the public suffix list."""
    dashboard = dashboard.rstrip(".").encode("idna").decode()
    if dashboard.endswith(f".{preview_domain}") or f".{preview_domain}".endswith(f".{dashboard}"):
        return True
    suffixes = PublicSuffixList()
    site = suffixes.privatesuffix(dashboard)
    return site is not None and site == suffixes.privatesuffix(preview_domain)
