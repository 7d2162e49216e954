"""A new environment: checking it, and storing it under the key of a run or a template."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from apps.core.errors import BadRequest, TooLarge
from apps.core.ids import new_id
from apps.core.paths import OUTPUTS, WORKSPACE, is_within, workspace_path
from apps.core.variables import check_name
from apps.environments import archives
from apps.environments.folders import permitted_folder
from apps.environments.shapes import EnvironmentConfig, Folder, InputFile, Packages, Repository, SetupCommand
from apps.policy.document import PROTECTED_NAMES
from apps.policy.network import RunNetwork
from apps.sealing import blobs

MAX_FILES = 50
MAX_ENTRIES = 10
MAX_FILE_BYTES = 5 * 2**20
MAX_TOTAL_FILE_BYTES = 10 * 2**20
MAX_STORED_BYTES = 200 * 2**20
MAX_VARIABLES_BYTES = 100_000
FILES, MANIFEST = "environment.files", "sandgate.workspace"


@dataclass(frozen=True)
class Stored:
    """Content that is a blob already."""

    blob_id: str
    size: int
    file_id: str | None

    def __len__(self) -> int:
        return self.size


Content = bytes | Stored


@dataclass(frozen=True)
class NewEnvironment:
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

    @classmethod
    def like(cls, stored: EnvironmentConfig) -> "NewEnvironment":
        contents = {
            name: [(file.path, Stored(file.id, file.size, file.file_id)) for file in getattr(stored, name)]
            for name in ("files", "archives")
        }
        shared = {name: value for name, value in stored if name != "workspace_directory"}  # that is a run's own
        return cls(**{**shared, **contents})


def checked(new: NewEnvironment, project_id: str) -> NewEnvironment:
    """The same, with its paths in normal form. Raises an error that names whatever is wrong with it."""
    _check_variables(new.variables)
    if len(new.archives) + len(new.repositories) + len(new.folders) > MAX_ENTRIES:
        raise BadRequest(f"A workspace can have {MAX_ENTRIES} archives, repositories and folders.", param=MANIFEST)
    if sum(len(content) for _, content in (*new.files, *new.archives)) > MAX_STORED_BYTES:
        raise TooLarge(f"The files and archives are over the limit of {MAX_STORED_BYTES >> 20} MiB in all.")
    folders = [each.model_copy(update={"source": permitted_folder(project_id, each.source)}) for each in new.folders]
    for source in (each.source for each in folders if each.mode == "direct"):
        if os.geteuid() == os.stat(source).st_uid == 0:
            problem = "belongs to root, and a direct mount runs as the folder's owner"
            raise BadRequest(f"{source} {problem}. Give it to another user, or use clone mode.", param=MANIFEST)
    new = replace(new, files=_checked_files(new.files), folders=folders)
    _check_places(new)
    for path, content in new.archives:
        try:
            archives.check(bytes_of(content))
        except archives.BadArchive as error:
            raise BadRequest(f"The archive for {path} is refused: {error}.", param=MANIFEST) from error
    return new


def store(new: NewEnvironment, key_id: str) -> EnvironmentConfig:
    contents = {
        name: [store_file(path, content, key_id) for path, content in getattr(new, name)]
        for name in ("files", "archives")
    }
    return EnvironmentConfig(**{**vars(new), **contents})


def store_file(path: str, content: Content, key_id: str) -> InputFile:
    file_id = content.file_id if isinstance(content, Stored) else None
    file = InputFile(id=new_id("file"), path=path, size=len(content), file_id=file_id)
    blobs.store(file.id, [bytes_of(content)], key_id=key_id)
    return file


def bytes_of(content: Content) -> bytes:
    return b"".join(blobs.read(content.blob_id)) if isinstance(content, Stored) else content


def check_inline_size(path: str, content: Content) -> None:
    if isinstance(content, bytes) and len(content) > MAX_FILE_BYTES:
        raise TooLarge(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a file.", param=FILES)


def _checked_files(files: Sequence[tuple[str, Content]]) -> list[tuple[str, Content]]:
    if len(files) > MAX_FILES:
        raise BadRequest(f"A run can start with {MAX_FILES} files. Send more as one archive.", param=FILES)
    if sum(len(content) for _, content in files if isinstance(content, bytes)) > MAX_TOTAL_FILE_BYTES:
        raise TooLarge(f"The files are over the limit of {MAX_TOTAL_FILE_BYTES >> 20} MiB in all.", param=FILES)
    by_path: dict[str, Content] = {}
    for index, (given, content) in enumerate(files):
        try:
            path = workspace_path(given)
        except ValueError as error:
            raise BadRequest(f"Invalid file path: {error}.", param=f"{FILES}[{index}].path") from error
        check_inline_size(path, content)
        if path in by_path:
            raise BadRequest(f"Two files have the path {path}.", param=f"{FILES}[{index}].path")
        by_path[path] = content
    return list(by_path.items())


def _check_places(new: NewEnvironment) -> None:
    files = [path for path, _ in new.files]
    checkouts = [each.path for each in new.repositories] + [each.path for each in new.folders]
    entries = [*checkouts, *(path for path, _ in new.archives)]
    parents = (str(parent) for path in (*files, *entries) for parent in PurePosixPath(path).parents)
    if clashes := sorted({WORKSPACE, OUTPUTS, *entries, *parents}.intersection(files)):
        raise BadRequest(f"{clashes[0]} is a folder, so it can't also be a file.", param=FILES)
    if twice := [path for path in checkouts if checkouts.count(path) > 1]:
        raise BadRequest(f"Two repositories or folders have the path {twice[0]}. Give each its own.", param=MANIFEST)
    mounted = [folder for folder in new.folders if folder.mode != "clone"]
    for folder in mounted:
        # At the top it is a mount point in every sandbox, so nothing can move it or put a link in its way.
        path = PurePosixPath(folder.path)
        if str(path.parent) != WORKSPACE or path.name in ("outputs", *PROTECTED_NAMES):
            problem = f"needs a folder of its own directly in {WORKSPACE}, such as {WORKSPACE}/project"
            raise BadRequest(f"A folder in {folder.mode} mode {problem}.", param=MANIFEST)
        if sum(is_within(other, folder.path) for other in (*files, *entries)) > 1:
            raise BadRequest(f"{folder.path} is the host's own folder, so no entry can go in it.", param=MANIFEST)
    for one, other in itertools.permutations(mounted, 2):
        if "direct" in (one.mode, other.mode) and is_within(one.source, other.source):
            raise BadRequest(f"{one.source} would be mounted twice, and writable at one of them.", param=MANIFEST)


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
