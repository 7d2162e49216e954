"""Finding a run's pull requests, and the repositories for which it can ask for one."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from django.db.models import QuerySet

from apps.core.errors import BadRequest, Conflict, NotFound
from apps.core.host_names import Destination
from apps.core.paths import relative_path
from apps.environments.config_types import Repository
from apps.forges.models import Forge, ForgeKind
from apps.pull_requests.models import PullRequest, Stage
from apps.runs.models import Run

# No name may lead elsewhere in the address of an API request that carries the token.
NAME = re.compile(r"(?!\.+$)[\w.-]+", re.ASCII)


@dataclass(frozen=True)
class Target:
    """A repository that the run was started with, on a forge that its project has connected."""

    repository: Repository
    forge: Forge
    path: str  # on the forge, such as owner/name

    @property
    def url(self) -> str:
        return f"{self.forge.url}/{self.path}"


def pull_requests_of(run: Run) -> QuerySet[PullRequest]:
    return PullRequest.objects.filter(run=run).select_related("approval", "run").order_by("id")


def get_pull_request(run: Run, pull_request_id: str) -> PullRequest:
    found = pull_requests_of(run).filter(id=pull_request_id).first() if pull_request_id.isidentifier() else None
    if found is None:
        raise NotFound(f"There is no pull request '{pull_request_id}'.")
    return found


def worth_showing(run: Run) -> list[tuple[PullRequest, str]]:
    """Return the request that opened each pull request, and each repository's newest unless that only updated one.

    Each comes with its message. For an open pull request that is the last update's, since an earlier one is outdated.
    """
    if not run.environment.repositories:
        return []
    requests = list(pull_requests_of(run))
    newest = {each.action.workdir: each for each in requests}.values()
    opened = {each.url: each for each in reversed(requests) if each.stage == Stage.OPEN}.values()
    remarks = {each.url: each.message for each in requests if each.stage == Stage.OPEN}
    shown = [each for each in requests if each in opened or (each in newest and each.stage != Stage.OPEN)]
    return [(each, remarks[each.url] if each in opened else each.message) for each in shown]


def earlier_requests(run: Run, target: Target) -> list[PullRequest]:
    """Return the run's requests for this clone, the newest first."""
    place = target.repository.path
    return [each for each in pull_requests_of(run).reverse() if each.action.workdir == place]


def targets_of(run: Run) -> list[Target]:
    repositories = run.environment.repositories
    if not repositories:
        return []
    forges = list(Forge.objects.filter(project_id=run.project_id).order_by("-url"))  # a longer path comes first
    targets = []
    for repository in repositories:
        for forge in forges:
            if path := _path_on(forge, repository.url):
                targets.append(Target(repository, forge, path))
                break
    return targets


def get_target(run: Run, name: str | None) -> Target:
    """`name` is the repository's address or its place in the workspace. A run with one repository needs none."""
    if not run.environment.repositories:
        raise Conflict("A pull request needs a run that was started with a repository.")
    targets = targets_of(run)
    if not targets:
        raise Conflict("This run has no repository on a connected forge. An admin can connect one, under Forges.")
    matching = [target for target in targets if not name or name.rstrip("/") in _names_of(target)]
    if len(matching) != 1:
        places = ", ".join(target.repository.path for target in targets)
        raise BadRequest(f"Name the repository as one of these: {places}.", param="repository")
    return matching[0]


def _names_of(target: Target) -> tuple[str, ...]:
    repository = target.repository
    return (repository.path, relative_path(repository.path), repository.url.rstrip("/"), target.url, target.path)


def _path_on(forge: Forge, url: str) -> str | None:
    if Destination.of_url(url) != Destination.of_url(forge.url):
        return None
    prefix = f"{urlsplit(forge.url).path}/"
    whole = urlsplit(url).path
    if not whole.startswith(prefix):
        return None
    names = whole.removeprefix(prefix).rstrip("/").removesuffix(".git").split("/")
    has_subgroups = forge.kind == ForgeKind.GITLAB and len(names) > 2
    if (len(names) == 2 or has_subgroups) and all(NAME.fullmatch(name) for name in names):
        return "/".join(names)
    return None
