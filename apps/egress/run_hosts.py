"""Which hosts are forges or package registries for one run."""

import contextlib
from collections.abc import Iterable
from urllib.parse import urlsplit

from apps.backends.toolchains import toolchains_of
from apps.core.host_names import Destination
from apps.egress import registries
from apps.egress.models import RequestRecord
from apps.forges.selectors import connected_hosts
from apps.policy import forges
from apps.policy.actions import Action
from apps.runs.models import Run

MAX_GIT_REQUESTS_READ = 500


class RunHosts:
    def __init__(self) -> None:
        self._git_hosts: set[str] | None = None

    def is_forge(self, run: Run, host: str) -> bool:
        return forges.is_forge(host, self.known_forges(run))

    def known_forges(self, run: Run) -> set[str]:
        """Return the project's forges, and the hosts that the run's repositories come from."""
        started_with = {urlsplit(url).hostname or "" for url in _repository_urls(run)}
        return {*connected_hosts(run.project_id), *started_with, *self._hosts_seen_with_git(run)}

    def note_git_request(self, run: Run, action: Action) -> None:
        """Remember a host that the agent itself has fetched from or pushed to."""
        self._hosts_seen_with_git(run).update(_hosts_of([action]))

    def _hosts_seen_with_git(self, run: Run) -> set[str]:
        if self._git_hosts is None:
            rows = RequestRecord.objects.filter(run=run, is_git=True).order_by("id")[:MAX_GIT_REQUESTS_READ]
            self._git_hosts = _hosts_of(row.action for row in rows)
        return self._git_hosts


def is_registry(run: Run, destination: Destination) -> bool:
    """Return whether the policy's `network.registries` is about this destination."""
    of_toolchains = registries.of_toolchains(toolchains_of(run))
    return destination in registries.configured().destinations(run.environment, of_toolchains)


def is_runs_repository(run: Run, url: str) -> bool:
    return _normal_form(url) in map(_normal_form, _repository_urls(run))


def _hosts_of(git_requests: Iterable[Action]) -> set[str]:
    """A registry is left out, since more can be sent to a forge, and anyone can ask a host for git's address."""
    return {action.destination.host for action in git_requests if action.in_setup or not action.is_registry}


def _repository_urls(run: Run) -> list[str]:
    """Return the addresses of the run's repositories, each with its host in the form that the proxy uses."""
    urls = []
    for repository in run.environment.repositories:
        with contextlib.suppress(ValueError):
            address = urlsplit(repository.url)
            urls.append(f"{address.scheme}://{Destination.of_url(repository.url)}{address.path}")
    return urls


def _normal_form(url: str) -> tuple[Destination, str]:
    return Destination.of_url(url), urlsplit(url).path.rstrip("/").removesuffix(".git")
