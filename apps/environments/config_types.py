"""What a run starts with. These shapes are stored, so a change must still open older values."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from apps.core.addresses import is_web_address
from apps.core.errors import BadRequest
from apps.core.host_names import Destination, trimmed
from apps.core.paths import workspace_path
from apps.environments.git_addresses import as_https, split_page
from apps.policy.network import RunNetwork

MAX_DEPTH = 10**6
SECOND_PACKAGE_OR_COMMENT = re.compile(r"[\w,]\s+[A-Za-z]|,\s*[A-Za-z]|^#")


def package(text: str) -> str:
    """Return one package's name and version, without a comment after it. Raise ValueError for anything else."""
    text = trimmed(re.sub(r"\s+#.*", "", text))
    without_extras_and_markers = re.sub(r"\[.*?\]|;.*", "", text)
    if SECOND_PACKAGE_OR_COMMENT.search(without_extras_and_markers):
        raise ValueError("give one package, as a name with an optional version")
    if not re.fullmatch(r"[^-\x00-\x1f][^\x00-\x1f]{0,499}", text):
        raise ValueError("a package is a name with an optional version, and not an option")
    return text


def git_url(text: str) -> str:
    url = as_https(text)
    if not is_web_address(url):
        raise ValueError("give the repository's https:// or SSH address")
    if "@" in url.split("/")[2]:
        raise ValueError("leave the user name and password out, and put the token in a vault")
    Destination.of_url(url)  # this raises ValueError for a bad host or port
    return url


def pasted_git_url(text: str) -> str:
    """Return a repository's address, or that of a forge's page which `repository_at` can take apart."""
    url = git_url(text)
    _, ref = split_page(url)
    if ref:
        git_ref(ref)
    return url


def git_ref(text: str) -> str:
    ref = trimmed(text)
    if not re.fullmatch(r"[^-+\x00-\x20:*][^\x00-\x20:*]{0,249}", ref):
        raise ValueError("a ref is a branch, a tag or a commit")
    return ref


WorkspacePath = Annotated[str, AfterValidator(workspace_path)]
PackageList = Annotated[list[Annotated[str, AfterValidator(package)]], Field(max_length=100)]
GitUrl = Annotated[str, AfterValidator(git_url)]
PastedGitUrl = Annotated[str, AfterValidator(pasted_git_url)]
GitDepth = Annotated[int, Field(ge=1, le=MAX_DEPTH, strict=True)]
GitRef = Annotated[str, AfterValidator(git_ref)]
FolderMode = Literal["read-only", "direct", "clone"]


class InputFile(BaseModel):
    id: str  # also the id of its blob
    path: str
    size: int
    file_id: str | None = None  # the upload that it is a copy of
    top_folder: str | None = None  # for an archive, the one folder that holds all of it


class SetupCommand(BaseModel):
    command: str
    cwd: str


class Packages(BaseModel):
    model_config = ConfigDict(frozen=True)

    python: PackageList = []
    npm: PackageList = []
    system: PackageList = []


class Repository(BaseModel):
    path: WorkspacePath
    url: GitUrl
    ref: GitRef | None = None
    depth: GitDepth | None = None  # how many commits of its history to clone, if not all
    submodules: bool = True


def repository_at(path: str, url: str, ref: str | None, depth: int | None, *, submodules: bool = True) -> Repository:
    """Return a repository's entry. `url` may be a forge's page, whose branch or commit counts unless there is a ref."""
    repository_url, shown_ref = split_page(url)
    return Repository(path=path, url=repository_url, ref=ref or shown_ref, depth=depth, submodules=submodules)


class Folder(BaseModel):
    """A folder of the host."""

    path: WorkspacePath
    source: str
    mode: FolderMode
    hide_secrets: bool = True  # in clone mode


def folder_at(path: str | None, source: str, mode: FolderMode, *, hide_secrets: bool = True) -> Folder:
    """Return a folder's entry. Without a path, a clone becomes the workspace, and a mount keeps its source's name."""
    if not path:
        path = "." if mode == "clone" else PurePosixPath(trimmed(source)).name
    try:
        place = workspace_path(path)
    except ValueError as error:
        raise BadRequest(f"The folder needs another name in the workspace: {error}.") from error
    return Folder(path=place, source=source, mode=mode, hide_secrets=hide_secrets)


class EnvironmentConfig(BaseModel):
    files: list[InputFile] = []
    variables: dict[str, str] = {}
    setup_commands: list[SetupCommand] = []
    packages: Packages = Packages()
    network: RunNetwork = RunNetwork()
    is_network_set: bool = True  # if a template leaves it unset, a run may choose any network, and by default has none
    archives: list[InputFile] = []  # each is unpacked into its `path`
    repositories: list[Repository] = []
    folders: list[Folder] = []
    template_id: str | None = None
    workspace_directory: str = ""  # a self-hosted environment's workspace, on its executor's machine

    @property
    def entries(self) -> list[Repository | Folder | InputFile]:
        """The repositories, folders and archives, each before whatever goes inside it."""
        entries: list[Repository | Folder | InputFile] = [*self.repositories, *self.folders, *self.archives]
        return sorted(entries, key=lambda entry: entry.path.count("/"))

    @property
    def top_folders(self) -> list[str]:
        """The folders that each hold a whole archive, as in those that forges make of a repository."""
        return [f"{archive.path}/{archive.top_folder}" for archive in self.archives if archive.top_folder]

    @property
    def mounted(self) -> list[Folder]:
        return [folder for folder in self.folders if folder.mode != "clone"]

    @property
    def direct_sources(self) -> list[str]:
        return [folder.source for folder in self.folders if folder.mode == "direct"]
