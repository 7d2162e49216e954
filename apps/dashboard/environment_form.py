"""The fields that describe an environment, on the pages for a new run and for a template."""

from typing import Any, Literal

from django import forms
from django.template.defaultfilters import filesizeformat

from apps.core.errors import BadRequest
from apps.core.host_names import exact_entry
from apps.dashboard.forms import Form, Lines, Parsed, Text
from apps.environments import config_types, uploads
from apps.environments.config_types import EnvironmentConfig, Packages, Repository, SetupCommand
from apps.environments.templates import GivenFields
from apps.policy.network import RunNetwork
from sandgate_sandbox.places import WORKSPACE

STOP_AT_FAILURE = "set -e\n"
NETWORKS = [
    ("disabled", "disabled"),
    ("restricted", "restricted: only these hosts"),
    ("enabled", "enabled: whatever the policy allows"),
]
# Each part of an environment, and the fields that make it
FIELDS_BY_PART = {
    "files": {"uploads"},
    "archives": {"archive"},
    "repositories": {"repository", "ref", "depth", "without_submodules"},
    "folders": {"folder", "folder_mode"},
    "packages": {"python", "npm", "system"},
    "setup_commands": {"setup"},
    "network": {"network", "domains"},
}


class ManyFiles(forms.FileInput):
    allow_multiple_selected = True


def repository_field() -> forms.Field:
    return Parsed(
        config_types.pasted_git_url,
        required=False,
        widget=forms.TextInput({"placeholder": "https://git.example.com/team/app.git"}),
        help_text="Its HTTPS or SSH address, or the page of a branch or a pull request.",
    )


def ref_field() -> forms.Field:
    return Parsed(config_types.git_ref, label="Branch, tag or commit", required=False)


def depth_field() -> forms.Field:
    return forms.IntegerField(
        required=False,
        min_value=1,
        max_value=config_types.MAX_DEPTH,
        help_text="How many commits of history to clone. By default, all.",
    )


class EnvironmentForm(Form):
    repository = repository_field()
    ref = ref_field()
    depth = depth_field()
    without_submodules = forms.BooleanField(required=False, label="Leave its submodules out")
    folder = forms.CharField(label="Folder on the server", required=False, max_length=1024)
    folder_mode = forms.ChoiceField(
        label="How the run gets it",
        required=False,
        initial="clone",
        choices=[
            ("clone", "clone: a private copy, without secrets"),
            ("read-only", "read-only: as data"),
            ("direct", "direct: it changes the real files"),
        ],
    )
    archive = forms.FileField(required=False, help_text="A zip or tar of up to 50 MiB, unpacked into /workspace.")
    uploads = forms.Field(
        label="Files", required=False, widget=ManyFiles, help_text="Put in /workspace. 5 MiB each, 10 MiB in all."
    )
    python = Lines(config_types.package, label="Python packages", rows=2, placeholder="One a line")
    npm = Lines(config_types.package, label="npm packages", rows=2, placeholder="One a line")
    system = Lines(config_types.package, label="System packages", rows=1, placeholder="One a line. Only with Docker")
    setup = Text(
        label="Setup commands",
        required=False,
        code=True,
        max_length=25_000,
        placeholder="pip install -r requirements.txt",
        help_text="One script. It runs last, before any path is protected, and stops at the first failure.",
    )
    network = forms.ChoiceField(
        label="Network after setup",
        required=False,
        choices=[("", "The template's, or the default"), *NETWORKS],
    )
    domains = Lines(
        exact_entry, commas=True, label="Hosts, if restricted", rows=2, help_text="The project's policy applies too."
    )

    def disable_parts_that_do_not_fit(self, environment: EnvironmentConfig) -> None:
        """Disable each part that its fields can't show whole. Otherwise a change to one repository drops the others."""
        for part in _parts_that_do_not_fit(environment):
            for name in FIELDS_BY_PART[part]:
                self.fields[name].disabled = True
                self.fields[name].help_text = "There is more to this than the page can hold. Change it through the API."

    def changed_parts(self) -> GivenFields:
        """Return the parts whose fields were changed. The others stay as the template has them."""
        changed_fields = set(self.changed_data)
        if not self.cleaned_data["folder"]:
            changed_fields.discard("folder_mode")
        if not self.cleaned_data["repository"]:
            changed_fields.discard("without_submodules")
        if not self.cleaned_data["uploads"]:
            changed_fields.discard("uploads")
        parts = self._all_parts()
        return {part: value for part, value in parts.items() if FIELDS_BY_PART[part] & changed_fields}

    def _all_parts(self) -> GivenFields:
        values = self.cleaned_data
        archive = values["archive"]
        if archive:
            uploads.check_size(archive.name, archive.size)
        if values["ref"] and not values["repository"]:
            raise BadRequest("A branch, tag or commit needs a repository.")
        if values["depth"] and not values["repository"]:
            raise BadRequest("A depth needs a repository.")
        access = self._network_access()
        return {
            "files": [(file.name, file.read()) for file in values["uploads"] or []],
            "archives": [(WORKSPACE, archive.read())] if archive else [],
            "repositories": self._repositories(),
            "folders": self._folders(),
            "packages": Packages(python=values["python"], npm=values["npm"], system=values["system"]),
            "setup_commands": self._setup_commands(),
            "network": RunNetwork(access=access, allowed_domains=values["domains"]),
        }

    def _network_access(self) -> Literal["disabled", "restricted", "enabled"]:
        has_hosts = bool(self.cleaned_data["domains"])
        access = self.cleaned_data["network"]
        if not access:
            access = "restricted" if has_hosts else "disabled"
        is_restricted = access == "restricted"
        if is_restricted != has_hosts:
            raise BadRequest("The network 'restricted' needs a list of hosts, and only it takes one.")
        return access

    def _repositories(self) -> list[Repository]:
        values = self.cleaned_data
        url = values["repository"]
        if not url:
            return []
        submodules = not values["without_submodules"]
        return [config_types.repository_at(WORKSPACE, url, values["ref"], values["depth"], submodules=submodules)]

    def _folders(self) -> list[config_types.Folder]:
        source = self.cleaned_data["folder"]
        if not source:
            return []
        mode: config_types.FolderMode = self.cleaned_data["folder_mode"] or "clone"
        return [_folder(source, mode, is_beside_repository=bool(self.cleaned_data["repository"]))]

    def _setup_commands(self) -> list[SetupCommand]:
        script = self.cleaned_data["setup"]
        if not script:
            return []
        return [SetupCommand(command=STOP_AT_FAILURE + script, cwd=WORKSPACE)]


def _folder(source: str, mode: config_types.FolderMode, *, is_beside_repository: bool) -> config_types.Folder:
    """A repository takes the workspace's root, so a folder beside one goes under its own name."""
    path = None
    if is_beside_repository:
        _, _, path = source.rstrip("/").rpartition("/")
    return config_types.folder_at(path, source, mode)


def _parts_that_do_not_fit(environment: EnvironmentConfig) -> list[str]:
    """The fields hold one repository, one folder and one script, each in its usual place, and no blocked hosts."""
    parts = []
    repository_paths = [repository.path for repository in environment.repositories]
    if repository_paths not in ([], [WORKSPACE]):
        parts.append("repositories")
    if environment.folders:
        first = environment.folders[0]
        as_in_form = _folder(first.source, first.mode, is_beside_repository=bool(environment.repositories))
        if environment.folders != [as_in_form]:
            parts.append("folders")
    setup_directories = [command.cwd for command in environment.setup_commands]
    if setup_directories not in ([], [WORKSPACE]):
        parts.append("setup_commands")
    if environment.network.blocked_domains:
        parts.append("network")
    return parts


def file_choices(environment: EnvironmentConfig) -> list[tuple[str, str]]:
    """Return a choice for each stored file and archive, by its id."""
    files = [(each, each.path) for each in environment.files]
    files += [(each, f"An archive, unpacked into {each.path}") for each in environment.archives]
    return [(each.id, f"{label} ({filesizeformat(each.size)})") for each, label in files]


def initial_values(environment: EnvironmentConfig) -> dict[str, Any]:
    """Return as much of the environment as the form's fields can hold."""
    scripts = [each.command.removeprefix(STOP_AT_FAILURE) for each in environment.setup_commands]
    shows_network = environment.is_network_set and not environment.network.blocked_domains
    values: dict[str, Any] = {
        "python": "\n".join(environment.packages.python),
        "npm": "\n".join(environment.packages.npm),
        "system": "\n".join(environment.packages.system),
        "setup": "\n".join(scripts).strip(),
        "network": environment.network.access if shows_network else "",
        "domains": "\n".join(environment.network.allowed_domains),
    }
    if environment.repositories:
        repository = environment.repositories[0]
        values["repository"] = repository.url
        values["ref"] = repository.ref or ""
        values["depth"] = repository.depth
        values["without_submodules"] = not repository.submodules
    if environment.folders:
        folder = environment.folders[0]
        values["folder"] = folder.source
        values["folder_mode"] = folder.mode
    return values
