"""A new environment: checking it, and storing it under the key of a run or a template."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from apps.core.errors import BadRequest, TooLarge
from apps.core.ids import new_id
from apps.core.paths import OUTPUTS, is_within, workspace_path
from apps.core.variables import check_name
from apps.environments import archives
from apps.environments.config_types import EnvironmentConfig, Folder, InputFile, Packages, Repository, SetupCommand
from apps.environments.folders import permitted_folder
from apps.policy.network import RunNetwork
from apps.sealing import blobs
from sandgate_sandbox.places import PROTECTED_NAMES, WORKSPACE

MAX_FILES = 50
MAX_ENTRIES = 10
MAX_FILE_BYTES = 5 * 2**20
MAX_TOTAL_FILE_BYTES = 10 * 2**20
MAX_STORED_BYTES = 200 * 2**20
MAX_VARIABLES_BYTES = 100_000
# The request's parameters that an error can name.
FILES_PARAM = "environment.files"
WORKSPACE_PARAM = "sandgate.workspace"


@dataclass(frozen=True)
class Stored:
    """Content that is already stored as a blob. `file_id` names the upload that it came from, if any."""

    blob_id: str
    size: int
    file_id: str | None

    def __len__(self) -> int:
        return self.size


Content = bytes | Stored


@dataclass(frozen=True)
class NewEnvironment:
    """An environment as a caller asks for it. Files and archives are pairs of a path and its content."""

    files: Sequence[tuple[str, Content]] = ()
    variables: dict[str, str] = field(default_factory=dict)
    setup_commands: Sequence[SetupCommand] = ()
    packages: Packages = field(default_factory=Packages)
    network: RunNetwork = field(default_factory=RunNetwork)
    is_network_set: bool = True
    archives: Sequence[tuple[str, Content]] = ()
    repositories: Sequence[Repository] = ()
    folders: Sequence[Folder] = ()
    template_id: str | None = None

    @property
    def mounted_folders(self) -> list[Folder]:
        return [folder for folder in self.folders if folder.mode != "clone"]

    @classmethod
    def from_stored(cls, stored: EnvironmentConfig) -> "NewEnvironment":
        """Return a copy of a stored environment, without the workspace's directory, which is each run's own."""
        fields = dict(stored)
        del fields["workspace_directory"]
        fields["files"] = _as_contents(stored.files)
        fields["archives"] = _as_contents(stored.archives)
        return cls(**fields)


def checked(new: NewEnvironment, project_id: str) -> NewEnvironment:
    """Return the environment with its paths in normal form, or raise an error that names what is wrong with it."""
    _check_variables(new.variables)
    if len(new.archives) + len(new.repositories) + len(new.folders) > MAX_ENTRIES:
        raise BadRequest(
            f"A workspace can have {MAX_ENTRIES} archives, repositories and folders.", param=WORKSPACE_PARAM
        )
    if sum(len(content) for _, content in (*new.files, *new.archives)) > MAX_STORED_BYTES:
        raise TooLarge(f"The files and archives are over the limit of {MAX_STORED_BYTES >> 20} MiB in all.")
    folders = _checked_folders(new.folders, project_id)
    new = replace(new, files=_checked_files(new.files), folders=folders)
    _check_layout(new)
    for path, content in new.archives:
        try:
            archives.check(bytes_of(content))
        except archives.BadArchive as error:
            raise BadRequest(f"The archive for {path} is refused: {error}.", param=WORKSPACE_PARAM) from error
    return new


def store(new: NewEnvironment, key_id: str) -> EnvironmentConfig:
    fields = dict(vars(new))
    fields["files"] = [store_file(path, content, key_id) for path, content in new.files]
    fields["archives"] = [_store_archive(path, content, key_id) for path, content in new.archives]
    return EnvironmentConfig(**fields)


def store_file(path: str, content: Content, key_id: str) -> InputFile:
    file_id = content.file_id if isinstance(content, Stored) else None
    file = InputFile(id=new_id("file"), path=path, size=len(content), file_id=file_id)
    blobs.store(file.id, [bytes_of(content)], key_id=key_id)
    return file


def bytes_of(content: Content) -> bytes:
    return b"".join(blobs.read(content.blob_id)) if isinstance(content, Stored) else content


def check_inline_size(path: str, content: Content) -> None:
    if isinstance(content, bytes) and len(content) > MAX_FILE_BYTES:
        raise TooLarge(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a file.", param=FILES_PARAM)


def _store_archive(path: str, content: Content, key_id: str) -> InputFile:
    archive = store_file(path, content, key_id)
    archive.top_folder = archives.top_folder(bytes_of(content))
    return archive


def _as_contents(files: list[InputFile]) -> list[tuple[str, Content]]:
    return [(file.path, Stored(file.id, file.size, file.file_id)) for file in files]


def _checked_folders(folders: Sequence[Folder], project_id: str) -> list[Folder]:
    """Return the folders with their real paths as their sources."""
    resolved = [folder.model_copy(update={"source": permitted_folder(project_id, folder.source)}) for folder in folders]
    for folder in resolved:
        if folder.mode == "direct" and os.stat(folder.source).st_uid == 0 and os.geteuid() == 0:
            raise BadRequest(
                f"{folder.source} belongs to root, and a direct mount runs as the folder's owner. "
                "Give it to another user, or use clone mode.",
                param=WORKSPACE_PARAM,
            )
    return resolved


def _checked_files(files: Sequence[tuple[str, Content]]) -> list[tuple[str, Content]]:
    if len(files) > MAX_FILES:
        raise BadRequest(f"A run can start with {MAX_FILES} files. Send more as one archive.", param=FILES_PARAM)
    if sum(len(content) for _, content in files if isinstance(content, bytes)) > MAX_TOTAL_FILE_BYTES:
        raise TooLarge(f"The files are over the limit of {MAX_TOTAL_FILE_BYTES >> 20} MiB in all.", param=FILES_PARAM)
    by_path: dict[str, Content] = {}
    for index, (given, content) in enumerate(files):
        try:
            path = workspace_path(given)
        except ValueError as error:
            raise BadRequest(f"Invalid file path: {error}.", param=f"{FILES_PARAM}[{index}].path") from error
        check_inline_size(path, content)
        if path in by_path:
            raise BadRequest(f"Two files have the path {path}.", param=f"{FILES_PARAM}[{index}].path")
        by_path[path] = content
    return list(by_path.items())


def _check_layout(new: NewEnvironment) -> None:
    """Refuse entries whose paths in the workspace conflict."""
    files = [path for path, _ in new.files]
    checkouts = [repository.path for repository in new.repositories] + [folder.path for folder in new.folders]
    archive_paths = [path for path, _ in new.archives]
    all_paths = [*files, *checkouts, *archive_paths]
    folder_paths = {WORKSPACE, OUTPUTS, *checkouts, *archive_paths}
    for path in all_paths:
        folder_paths.update(str(parent) for parent in PurePosixPath(path).parents)
    if clashes := sorted(folder_paths.intersection(files)):
        raise BadRequest(f"{clashes[0]} is a folder, so it can't also be a file.", param=FILES_PARAM)
    if twice := [path for path in checkouts if checkouts.count(path) > 1]:
        raise BadRequest(
            f"Two repositories or folders have the path {twice[0]}. Give each its own.", param=WORKSPACE_PARAM
        )
    _check_mounts(new.mounted_folders, all_paths)


def _check_mounts(mounted: list[Folder], all_paths: list[str]) -> None:
    for folder in mounted:
        # Directly in the workspace it is a mount point in every sandbox, so nothing can move it or put a link in its
        # way.
        path = PurePosixPath(folder.path)
        if str(path.parent) != WORKSPACE or path.name in ("outputs", *PROTECTED_NAMES):
            problem = f"needs a folder of its own directly in {WORKSPACE}, such as {WORKSPACE}/project"
            raise BadRequest(f"A folder in {folder.mode} mode {problem}.", param=WORKSPACE_PARAM)
        inside = [other for other in all_paths if is_within(other, folder.path)]
        if len(inside) > 1:  # one is the folder itself
            raise BadRequest(
                f"{folder.path} is the host's own folder, so no entry can go in it.", param=WORKSPACE_PARAM
            )
    for one, other in itertools.permutations(mounted, 2):
        if "direct" in (one.mode, other.mode) and is_within(one.source, other.source):
            raise BadRequest(
                f"{one.source} would be mounted twice, and writable at one of them.", param=WORKSPACE_PARAM
            )


def _check_variables(variables: dict[str, str]) -> None:
    param = "environment.env"
    if sum(len(f"{name}={value}".encode()) for name, value in variables.items()) > MAX_VARIABLES_BYTES:
        raise TooLarge(f"The variables are over the limit of {MAX_VARIABLES_BYTES:,} bytes.", param=param)
    for name, value in variables.items():
        try:
            check_name(name, "OPENAI_API_KEY")
            if "\0" in value:
                raise ValueError(f"the variable {name} has a NUL in its value")
        except ValueError as error:
            raise BadRequest(f"Invalid '{param}': {error}.", param=param) from error
