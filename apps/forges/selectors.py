"""Finding a project's forges."""

from urllib.parse import urlsplit

from apps.forges.models import Forge


def connected_hosts(project_id: str) -> list[str]:
    """Return the host names of the project's forges, and of their APIs."""
    hosts = set()
    for forge in Forge.objects.filter(project_id=project_id).only("kind", "url"):
        hosts.add(forge.host)
        hosts.add(urlsplit(forge.api_url).hostname or forge.host)
    return sorted(hosts)
