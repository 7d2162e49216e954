"""What is known about each hosted provider without importing its SDK."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    """A backend's setting that an admin fills in. No option is secret, because a provider's key is in a vault."""

    name: str
    label: str
    is_required: bool = False
    is_address: bool = False  # whether the provider's key is sent to it
    hint: str = ""


API_URL = Option("api_url", "API URL", is_address=True)

OPTIONS: dict[str, tuple[Option, ...]] = {
    "blaxel": (
        Option("workspace", "Workspace", is_required=True),
        Option("image", "Image"),
        Option("region", "Region"),
    ),
    "cloudflare": (Option("worker_url", "Bridge worker's URL", is_required=True, is_address=True),),
    "daytona": (Option("snapshot", "Snapshot"), Option("target", "Region"), API_URL),
    "e2b": (Option("template", "Template"), API_URL, Option("sandbox_url", "Sandbox URL", is_address=True)),
    "modal": (
        Option("token_id", "Token ID", is_required=True),
        Option("image", "Image"),
        Option("environment", "Environment"),
    ),
    "runloop": (Option("blueprint", "Blueprint's name"), API_URL),
    "vercel": (Option("team_id", "Team ID", is_required=True), Option("project_id", "Project ID", is_required=True)),
}

# The providers that can turn a sandbox's network off.
NETWORK_OFF = frozenset({"daytona", "e2b", "modal", "runloop", "vercel"})

# The providers that can say whether a sandbox still exists.
CONFIRMS_DELETION = frozenset({"blaxel", "daytona", "e2b", "modal", "runloop", "vercel"})

# A provider's extra is installed if its module can be imported. Cloudflare has no SDK of its own.
MODULES: dict[str, str] = {
    "blaxel": "blaxel",
    "cloudflare": "aiohttp",
    "daytona": "daytona",
    "e2b": "e2b",
    "modal": "modal",
    "runloop": "runloop_api_client",
    "vercel": "vercel",
}
