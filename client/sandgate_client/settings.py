"""Where the server is and which token to send, from the caller's arguments or else from the environment."""

import os
from typing import Any

TIMEOUT_SECONDS = 60


def http_options(base_url: str | None, api_key: str | None) -> dict[str, Any]:
    """Return the arguments for an HTTP client. `base_url` may be the server's address, or that of either API."""
    base_url = base_url or os.environ.get("SANDGATE_URL")
    api_key = api_key or os.environ.get("SANDGATE_API_KEY")
    if not (base_url and api_key):
        raise ValueError("Give base_url and api_key, or set SANDGATE_URL and SANDGATE_API_KEY.")
    root = base_url.rstrip("/").removesuffix("/api/v1").removesuffix("/v1")
    return {"base_url": root, "headers": {"Authorization": f"Bearer {api_key.strip()}"}, "timeout": TIMEOUT_SECONDS}
