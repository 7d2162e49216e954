"""The fields that describe an environment, on the pages for a new run and for a template."""

from typing import Any

from django import forms

from apps.core.errors import BadRequest
from apps.core.hosts import exact_entry
from apps.core.paths import WORKSPACE
from apps.dashboard.forms import Form, Lines, Parsed, Text
from apps.environments import shapes, uploads
from apps.environments.shapes import EnvironmentConfig, Packages, Repository, SetupCommand
from apps.environments.templates import Given
from apps.policy.network import RunNetwork

STOP_AT_FAILURE = "set -e\n"
NETWORKS = [
    ("disabled", "disabled"),
    ("restricted", "restricted: only these hosts"),
    ("enabled", "enabled: whatever the policy allows"),
]
# Each part of an environment, and the fields that make it
PARTS = {
    "files": {"uploads"},
    "archives": {"archive"},
    "repositories": {"repository", "ref"},
    "folders": {"folder", "folder_mode"},
    "packages": {"python", "npm", "system"},
    "setup_commands": {"setup"},
    "network": {"network", "domains"},
}


class ManyFiles(forms.FileInput):
    allow_multiple_selected = True


class EnvironmentForm(Form):
    repository = Parsed(
        shapes.git_url, required=False, widget=forms.TextInput({"placeholder": "https://git.example.com/team/app.git"})
    )
    ref = Parsed(shapes.git_ref, label="Branch, tag or commit", required=False)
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
    python = Lines(shapes.package, label="Python packages", rows=2, placeholder="One a line")
    npm = Lines(shapes.package, label="npm packages", rows=2, placeholder="One a line")
    system = Lines(shapes.package, label="System packages", rows=1, placeholder="One a line. Only with Docker")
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
        choices=[("", "As the template says, or disabled"), *NETWORKS],
    )
    domains = Lines(
        exact_entry, commas=True, label="Hosts, if restricted", rows=2, help_text="The project's policy applies too."
    )

    def lock_what_it_cannot_hold(self, environment: EnvironmentConfig) -> None:
        """Or a change to one repository would drop the others."""
        repositories, folders, commands = environment.repositories, environment.folders, environment.setup_commands
        fits = {
            "repositories": [each.path for each in repositories] in ([], [WORKSPACE]),
            "folders": folders == [_folder(each.source, each.mode, bool(repositories)) for each in folders[:1]],
            "setup_commands": [each.cwd for each in commands] in ([], [WORKSPACE]),
            "network": not environment.network.blocked_domains,
        }
        for name in (name for part, does in fits.items() if not does for name in PARTS[part]):
            self.fields[name].disabled = True
            self.fields[name].help_text = "There is more to this than the page can hold. Change it through the API."

    def given(self) -> Given:
        """The parts whose fields were changed. The others stay as the template has them."""
        idle = {
            name
            for name, filled in (("folder_mode", "folder"), ("uploads", "uploads"))
            if not self.cleaned_data[filled]
        }
        changed = set(self.changed_data) - idle
        return {part: value for part, value in self._parts(self.cleaned_data).items() if PARTS[part] & changed}

    def _parts(self, typed: dict[str, Any]) -> Given:
        archive, folder = typed["archive"], typed["folder"]
        mode: shapes.FolderMode = typed["folder_mode"] or "clone"
        if archive:
            uploads.check_size(archive.name, archive.size)
        if typed["ref"] and not typed["repository"]:
            raise BadRequest("A branch, tag or commit needs a repository.")
        access = typed["network"] or ("restricted" if typed["domains"] else "disabled")
        if (access == "restricted") != bool(typed["domains"]):
            raise BadRequest("The network 'restricted' needs a list of hosts, and only it takes one.")
        return {
            "files": [(file.name, file.read()) for file in typed["uploads"] or []],
            "archives": [(WORKSPACE, archive.read())] if archive else [],
            "repositories": [Repository(path=WORKSPACE, url=typed["repository"], ref=typed["ref"] or None)]
            if typed["repository"]
            else [],
            "folders": [_folder(folder, mode, bool(typed["repository"]))] if folder else [],
            "packages": Packages(python=typed["python"], npm=typed["npm"], system=typed["system"]),
            "setup_commands": [SetupCommand(command=STOP_AT_FAILURE + typed["setup"], cwd=WORKSPACE)]
            if typed["setup"]
            else [],
            "network": RunNetwork(access=access, allowed_domains=typed["domains"]),
        }


def _folder(source: str, mode: shapes.FolderMode, is_beside_repository: bool) -> shapes.Folder:
    return shapes.folder_at(source.rstrip("/").rpartition("/")[2] if is_beside_repository else None, source, mode)


def _shows_network(environment: EnvironmentConfig) -> bool:
    return environment.is_network_set and not environment.network.blocked_domains


def as_typed(environment: EnvironmentConfig) -> dict[str, Any]:
    """As much of it as the fields can hold."""
    typed = {
        "python": "\n".join(environment.packages.python),
        "npm": "\n".join(environment.packages.npm),
        "system": "\n".join(environment.packages.system),
        "setup": "\n".join(each.command.removeprefix(STOP_AT_FAILURE) for each in environment.setup_commands).strip(),
        "network": environment.network.access if _shows_network(environment) else "",
        "domains": "\n".join(environment.network.allowed_domains),
    }
    for repository in environment.repositories[:1]:
        typed |= {"repository": repository.url, "ref": repository.ref or ""}
    for folder in environment.folders[:1]:
        typed |= {"folder": folder.source, "folder_mode": folder.mode}
    return typed
