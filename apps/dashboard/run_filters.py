from django.db.models import Q

from apps.accounts.access import Access
from apps.accounts.models import User
from apps.dashboard.forms import Form, same


class RunFilters(Form):
    """For a form with the choices `owner` and `project`."""

    def offer_those_of(self, access: Access) -> None:
        people = User.objects.filter(memberships__project_id__in=access.project_ids()).order_by("username").distinct()
        self._ids = {
            "owner": dict(people.values_list("username", "id")),
            "project": dict(access.projects().values_list("slug", "id")),
        }
        self.offer("owner", [("", "Anyone"), *same(self._ids["owner"])])
        self.offer("project", [("", "All"), *same(self._ids["project"])])

    def whose(self, path: str = "") -> Q:
        """By id, since with a name Postgres can't tell someone with few runs from someone with most of them."""
        self.is_valid()
        chosen = {name: ids[value] for name, ids in self._ids.items() if (value := self.cleaned_data.get(name))}
        return Q(**{f"{path}{name}_id": id for name, id in chosen.items()})
