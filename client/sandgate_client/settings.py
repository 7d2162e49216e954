import os
from typing import Any

TIMEOUT_SECONDS = 60


def http_options(base_url: str | None, api_key: str | None) -> dict[str, Any]:
    base_url, api_key = base_url or os.environ.get("SANDGATE_URL"), api_key or os.environ.get("SANDGATE_API_KEY")
    if not (base_url and api_key):
        raise ValueError("Give base_url and api_key, or set SANDGATE_URL and SANDGATE_API_KEY.")
    root = base_url.rstrip("/").removesuffix("/api/v1").removesuffix("/v1")
    return {"base_url": root, "headers": {"Authorization": f"Bearer {api_key.strip()}"}, "timeout": TIMEOUT_SECONDS}
