"""The filters by owner and by project, which the list of runs and the inbox share."""

from django.db.models import Q

from apps.accounts.access import Access
from apps.accounts.models import User
from apps.dashboard.forms import Form, as_choices


class RunFilters(Form):
    """The base class of a form that has the choice fields `owner` and `project`."""

    def set_choices_for(self, access: Access) -> None:
        people = User.objects.filter(memberships__project_id__in=access.project_ids()).order_by("username").distinct()
        self._user_id_by_name = dict(people.values_list("username", "id"))
        self._project_id_by_slug = dict(access.projects().values_list("slug", "id"))
        self.set_choices("owner", [("", "Anyone"), *as_choices(self._user_id_by_name)])
        self.set_choices("project", [("", "All"), *as_choices(self._project_id_by_slug)])

    def owner_and_project(self, path_to_run: str = "") -> Q:
        """Return the condition for the chosen owner and project.

        It compares ids. With a name, Postgres can't tell someone with few runs from someone with most of them.
        """
        self.is_valid()  # this fills `cleaned_data`
        lookups = {}
        if username := self.cleaned_data.get("owner"):
            lookups[f"{path_to_run}owner_id"] = self._user_id_by_name[username]
        if slug := self.cleaned_data.get("project"):
            lookups[f"{path_to_run}project_id"] = self._project_id_by_slug[slug]
        return Q(**lookups)
