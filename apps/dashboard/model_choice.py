"""The models that a form offers for a project's new runs."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from apps.accounts.models import Project
from apps.llm import playbook
from apps.llm.endpoints import address_of, server_endpoint
from apps.llm.models import ListedModel, ProjectEndpoint


@dataclass(frozen=True)
class ModelChoices:
    # Empty if there is an endpoint but no listed model. `playbook` would then run a task in words as shell commands.
    suggested: str
    offered: list[tuple[str, str]]  # each model's name, and where a run's data then goes


def choices_by_slug(projects: Collection[Project]) -> dict[str, ModelChoices]:
    """Return each project's listed models. The one that was tested last is suggested."""
    listed_by_project: dict[str, list[ListedModel]] = defaultdict(list)
    for listed in ListedModel.objects.filter(project__in=projects).select_related("endpoint").order_by("name"):
        listed_by_project[listed.project_id].append(listed)
    with_endpoint = set(ProjectEndpoint.objects.filter(project__in=projects).values_list("project_id", flat=True))
    has_default = server_endpoint() is not None
    choices = {}
    for project in projects:
        models = [each for each in listed_by_project[project.id] if each.endpoint or has_default]
        suggested = "" if has_default or project.id in with_endpoint else playbook.NAME
        if models:
            suggested = max(models, key=lambda each: each.listed_at).name
        offered = [(each.name, _describe(each)) for each in models]
        choices[project.slug] = ModelChoices(suggested, [*offered, (playbook.NAME, "built in")])
    return choices


def suggested_model(project: Project) -> str:
    return choices_by_slug([project])[project.slug].suggested


def _describe(listed: ListedModel) -> str:
    endpoint = listed.endpoint or server_endpoint()
    assert endpoint is not None
    return ", ".join(filter(None, [address_of(endpoint.base_url), endpoint.region]))
