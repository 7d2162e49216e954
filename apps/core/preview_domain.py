"""The domain under which each preview has a host name of its own."""

import re
from urllib.parse import urlsplit

from publicsuffixlist import PublicSuffixList

from apps.core.addresses import LOOPBACK

URL_PATTERN = re.compile(r"https?://\*\.(?P<domain>[a-z0-9-]+(?:\.[a-z0-9-]+)*)(?::\d{1,5})?")


def preview_url(given: str, public_url: str) -> str:
    """Return the URL of previews, with `*` for a preview's name, or "" if there can be none.

    `given` is the configured one, if any. Raise ValueError if it can't be used.
    """
    public = urlsplit(public_url)
    if not given:
        if public.scheme != "http" or public.hostname not in LOOPBACK:
            return ""
        return f"http://*.localhost:{public.port}" if public.port else "http://*.localhost"
    url = given.lower().rstrip("/")
    match = URL_PATTERN.fullmatch(url)
    if not match:
        raise ValueError("must look like https://*.example-previews.net")
    if match["domain"] != "localhost" and _shares_site(match["domain"], public.hostname or ""):
        raise ValueError("must be under another domain than the dashboard, or a preview could set and use its cookies")
    return url


def _shares_site(preview_domain: str, dashboard: str) -> bool:
    """Return whether browsers share cookies between the two, as they do within one registered domain."""
    dashboard = dashboard.rstrip(".").encode("idna").decode()
    if dashboard.endswith(f".{preview_domain}") or f".{preview_domain}".endswith(f".{dashboard}"):
        return True
    suffixes = PublicSuffixList()
    site = suffixes.privatesuffix(dashboard)
    return site is not None and site == suffixes.privatesuffix(preview_domain)
