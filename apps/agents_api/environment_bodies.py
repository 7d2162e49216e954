"""The bodies that describe an environment, and what they mean in Sandgate's terms."""

import base64
import binascii
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, Tag, model_validator

from apps.accounts.access import Access
from apps.agents_api.fields import BY_TYPE, Unsupported, only_type, unsupported, without_nulls
from apps.budgets.limits import ContainerSize
from apps.core.api import Body
from apps.core.paths import workspace_path
from apps.environments import config_types
from apps.environments.config_types import FolderMode, GitDepth, GitRef, PackageList, PastedGitUrl, WorkspacePath
from apps.environments.manifest import Content
from apps.environments.templates import GivenFields
from apps.environments.uploads import content_of
from apps.policy.network import RunNetwork
from sandgate_sandbox.places import WORKSPACE


def _not_a_folder(path: str) -> str:
    if path.endswith("/"):
        raise ValueError("a file's path can't end with '/'")
    return path


def _decode_base64(value: object) -> bytes:
    if not isinstance(value, str):
        raise ValueError("this is not base64")
    without_spaces = "".join(value.split())
    try:
        return base64.b64decode(without_spaces, validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("this is not base64") from None


FilePath = Annotated[str, AfterValidator(_not_a_folder), AfterValidator(workspace_path)]
Base64 = Annotated[bytes, BeforeValidator(_decode_base64)]


class InlineFile(Body):
    type: Literal["inline"]
    path: FilePath
    data: Base64


class UploadedFile(Body):
    type: Literal["file_id"]
    path: FilePath
    file_id: str


class Archive(Body):
    type: Literal["archive"]
    path: WorkspacePath = WORKSPACE
    data: Base64 | None = None
    file_id: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.data is None) == (self.file_id is None):
            raise ValueError("an archive takes either 'data' or 'file_id'")
        return self


class Git(Body):
    type: Literal["git"]
    path: WorkspacePath = WORKSPACE
    url: PastedGitUrl
    ref: GitRef | None = None
    depth: GitDepth | None = None
    submodules: bool = True


class HostFolder(Body):
    type: Literal["folder"]
    path: WorkspacePath | None = None
    source: str = Field(max_length=4096)
    mode: FolderMode = "clone"
    hide_secrets: bool = True


_Files = Annotated[InlineFile, Tag("<inline>")] | Annotated[UploadedFile, Tag("<file_id>")]
File = Annotated[_Files, BY_TYPE, only_type("inline", "file_id")]
Entry = Annotated[
    _Files
    | Annotated[Archive, Tag("<archive>")]
    | Annotated[Git, Tag("<git>")]
    | Annotated[HostFolder, Tag("<folder>")],
    BY_TYPE,
    only_type("inline", "file_id", "archive", "git", "folder"),
]


class Manifest(Body):
    entries: list[Entry] = Field(max_length=100)


class Setup(Body):
    command: str = Field(min_length=1, max_length=25_000, pattern=r"^[^\x00]*$")
    cwd: WorkspacePath | None = WORKSPACE


class Network(RunNetwork, Body):
    access: Literal["disabled", "restricted", "enabled"]

    @model_validator(mode="before")
    @classmethod
    def _null_is_empty(cls, value: Any) -> Any:
        return without_nulls(value) if isinstance(value, dict) else value


class Packages(Body):
    python: PackageList | None = None
    npm: PackageList | None = None
    system: PackageList | None = None


class EnvironmentFields(Body):
    files: list[File] | None = Field(None, max_length=1000)
    env: dict[str, str] | None = None
    setup_commands: list[Setup] | None = Field(None, max_length=50)
    network: Network | None = None
    packages: Packages | None = None
    plugins: Unsupported = None
    skills: Unsupported = None
    capability_directories: Unsupported = None
    desktop: Annotated[Any, unsupported({"enabled": False})] = None


class NoEnvironment(Body):
    type: Literal["none"]


class HostedEnvironment(EnvironmentFields):
    type: Literal["openai_hosted", "hosted"]
    environment_template_id: str | None = None
    container_size: ContainerSize | None = None


class SelfHostedEnvironment(Body):
    type: Literal["self_hosted"]
    workspace_directory: str = Field(max_length=4096, pattern=r"^(/|[A-Za-z]:[/\\])[^\x00-\x1f]*$")
    capability_directories: Unsupported = None


Environment = Annotated[
    Annotated[NoEnvironment, Tag("<none>")]
    | Annotated[HostedEnvironment, Tag("<openai_hosted>")]
    | Annotated[HostedEnvironment, Tag("<hosted>")]
    | Annotated[SelfHostedEnvironment, Tag("<self_hosted>")],
    BY_TYPE,
    only_type("none", "openai_hosted", "hosted", "self_hosted"),
]


class TemplateOptions(Body):
    workspace: Manifest | None = None


class TemplateFields(EnvironmentFields):
    name: str | None = Field(None, max_length=256)
    sandgate: TemplateOptions = TemplateOptions()


def given_fields(
    access: Access, body: EnvironmentFields, manifest: Manifest | None, *, null_resets: bool = False
) -> GivenFields:
    """Return the fields of `NewEnvironment` that the caller set.

    A null counts as omitted. With `null_resets`, it sets the field to its default instead.
    """
    sent = {name for name in body.model_fields_set if null_resets or getattr(body, name) is not None}
    files = list(body.files or [])
    if manifest:
        files += [entry for entry in manifest.entries if isinstance(entry, InlineFile | UploadedFile)]

    given: GivenFields = {}
    if files or "files" in sent:
        given["files"] = [(file.path, content_of_entry(access, file)) for file in files]
    if "env" in sent:
        given["variables"] = body.env or {}
    if "setup_commands" in sent:
        given["setup_commands"] = [_setup_command(setup) for setup in body.setup_commands or []]
    if "network" in sent:
        network = body.network or RunNetwork()
        given["network"] = RunNetwork(**dict(network))
    if "packages" in sent:
        given["packages"] = _packages(body.packages or Packages())
    if manifest:
        given.update(_manifest_fields(access, manifest))
    return given


def content_of_entry(access: Access, entry: InlineFile | UploadedFile | Archive) -> Content:
    if isinstance(entry, InlineFile):
        return entry.data
    if isinstance(entry, UploadedFile):
        return content_of(access, entry.file_id)
    if entry.file_id is not None:
        return content_of(access, entry.file_id)
    return entry.data or b""


def _setup_command(setup: Setup) -> config_types.SetupCommand:
    return config_types.SetupCommand(command=setup.command.replace("\r\n", "\n"), cwd=setup.cwd or WORKSPACE)


def _packages(packages: Packages) -> config_types.Packages:
    return config_types.Packages(python=packages.python or [], npm=packages.npm or [], system=packages.system or [])


def _manifest_fields(access: Access, manifest: Manifest) -> GivenFields:
    archives = [entry for entry in manifest.entries if isinstance(entry, Archive)]
    repositories = [entry for entry in manifest.entries if isinstance(entry, Git)]
    folders = [entry for entry in manifest.entries if isinstance(entry, HostFolder)]
    return {
        "archives": [(archive.path, content_of_entry(access, archive)) for archive in archives],
        "repositories": [config_types.repository_at(**git.model_dump(exclude={"type"})) for git in repositories],
        "folders": [
            config_types.folder_at(folder.path, folder.source, folder.mode, hide_secrets=folder.hide_secrets)
            for folder in folders
        ],
    }
