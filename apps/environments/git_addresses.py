"""The HTTPS address of a repository, from the other ways in which people and `.gitmodules` files write one."""

import re
from urllib.parse import unquote

from apps.core.host_names import trimmed

# An SSH port says nothing about the port of HTTPS, so it is dropped.
SSH_URL = re.compile(r"(?i:ssh|git\+ssh|ssh\+git|git)://(?:[^@/:]+@)?(?P<host>[\w.-]+)(?::\d*)?/(?P<path>.+)")
SCP_LIKE = re.compile(r"(?:[\w.-]+@|(?=[\w-]+\.))(?P<host>[\w.-]+):(?!//)/?(?P<path>.+)")
WITHOUT_SCHEME = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?/.+")
# These hosts serve only SSH, for the forges on the right.
WEB_HOSTS = {
    "ssh.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "altssh.bitbucket.org": "bitbucket.org",
}
AZURE_SSH = re.compile(r"https://ssh\.dev\.azure\.com/v3/([^/]+/[^/]+)/([^/]+)")

# GitLab puts /-/ between a repository's address and its pages. The other forges' addresses have an owner and a name.
PAGE = re.compile(r"(?P<url>https?://[^/]+/(?:.+?(?=/-/)|[^/]+/[^/]+))(?:/-)?/(?P<page>.+)")
REF_BY_PAGE = {
    r"pulls?/(\d+)(?:/files|/commits|/changes|/checks)?": "refs/pull/{}/head",
    r"merge_requests/(\d+)(?:/diffs|/commits|/pipelines)?": "refs/merge-requests/{}/head",
    r"(?:src/)?commits?/([0-9a-f]{7,64})": "{}",
    r"(?:tree|src/branch|src/tag)/([^/]+)": "{}",
    r"releases/tag/(.+)": "{}",
}
# A branch can have slashes in its name, so nothing tells where it ends and a folder begins.
PAGE_OF_A_PATH = re.compile(r"(tree|blob|src/branch|src/tag|src/commit)/[^/]+/.+")


def as_https(text: str) -> str:
    """Turn an SSH address, or one without a scheme, into HTTPS. Anything else only gets its scheme in lower case."""
    address = trimmed(text)
    if WITHOUT_SCHEME.fullmatch(address):
        return f"https://{address}"
    if ssh := SSH_URL.fullmatch(address) or SCP_LIKE.fullmatch(address):
        host = WEB_HOSTS.get(ssh["host"].lower(), ssh["host"])
        return AZURE_SSH.sub(r"https://dev.azure.com/\1/_git/\2", f"https://{host}/{ssh['path']}")
    return re.sub(r"^\w+:", lambda scheme: scheme[0].lower(), address)


def split_page(url: str) -> tuple[str, str | None]:
    """Return the repository that a forge's page belongs to, and the ref that it shows. Raise ValueError if unclear."""
    url = re.sub(r"[?#].*", "", url)
    found = PAGE.fullmatch(url.rstrip("/"))
    if found is None or url.endswith(".git"):
        return url, None
    for pattern, ref in REF_BY_PAGE.items():
        if page := re.fullmatch(pattern, found["page"]):
            return found["url"], ref.format(unquote(page[1]))
    if PAGE_OF_A_PATH.fullmatch(found["page"]):
        raise ValueError(f"this page doesn't tell its branch from its folder; give {found['url']} and the branch apart")
    return (found["url"] if "/-/" in url else url), None


def submodule_url(written: str, parent_url: str) -> str:
    """Return the address that a `.gitmodules` file means, without a login. The caller checks that it is one."""
    scheme, _, authority, *names = parent_url.rstrip("/").split("/")
    origin = f"{scheme}//{authority}"
    if written.startswith(("./", "../")):
        for name in written.split("/"):
            if name == "..":
                names = names[:-1]
            elif name not in ("", "."):
                names.append(name)
        return "/".join([origin, *names])
    url = as_https(written)
    host = authority.partition(":")[0]
    is_converted = not written.lower().startswith(("http://", "https://"))
    if is_converted and url.startswith(f"https://{host}/"):  # its parent shows on which port this host serves the web
        return origin + url.removeprefix(f"https://{host}")
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)
