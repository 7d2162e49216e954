"""What the policy knows of forges, which are the hosts that keep shared repositories."""

import re
from collections.abc import Iterable

from apps.core.host_names import Destination
from apps.policy.network import ALL_PORTS, covering_entry
from apps.policy.request_paths import readings_of

WELL_KNOWN = (
    "**.github.com",
    "**.ghe.com",
    "**.gitlab.com",
    "**.bitbucket.org",
    "**.codeberg.org",
    "**.gitea.com",
    "**.sr.ht",
    "**.dev.azure.com",
)
API_SUBDOMAINS = ("api.", "uploads.")
API_PATH = re.compile(r"(?i)/(api/v\d+|_apis|rest/api)(/|$)")
# In a forge's API or web editor, a write to a path with one of these segments can move a ref or change files.
CODE_SEGMENTS = frozenset(
    (
        *("git", "refs", "branches", "tags", "releases", "contents", "repository", "src", "pushes", "diffpatch"),
        *("merge", "merges", "merge-upstream", "update", "update-branch", "rebase", "suggestions", "graphql"),
        *("mirror", "mirror-sync", "push_mirrors", "remote_mirrors", "import", "migrate"),
        *("_edit", "_new", "_upload", "_delete", "_diffpatch", "_cherrypick", "-"),
    )
)


def is_forge(host: str, known_hosts: Iterable[str]) -> bool:
    """`known_hosts` are the forges of one run or its project. A subdomain for one's API counts as well."""
    if covering_entry(WELL_KNOWN, Destination(host, 0), ALL_PORTS):
        return True
    return any(host == prefix + known for known in known_hosts for prefix in ("", *API_SUBDOMAINS))


def is_api(host: str, target: str) -> bool:
    return host.startswith(API_SUBDOMAINS) or any(API_PATH.search(path) for path in readings_of(target))


def code_segments_in(target: str) -> set[str]:
    """Return the segments of a path that suggest that writing to it does what a push does."""
    found = set()
    for path in readings_of(target):
        for segment in path.lower().split("/"):
            name = segment.removesuffix(".json")  # GitLab takes this ending on any route.
            if name in CODE_SEGMENTS:
                found.add(name)
    return found
