"""Reading and saving a project's settings. Each group of them, such as its limits, is stored as one document."""

from collections import defaultdict
from typing import Annotated, ClassVar, Self

from django.db import transaction
from pydantic import BaseModel, ConfigDict, Field

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.project_settings.models import ProjectDocument

Count = Annotated[int, Field(ge=1, le=10**9)]


class Document(BaseModel):
    """A group of settings. Each field's title and description are its label and help on the page."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: ClassVar[str]
    editor: ClassVar[Role] = Role.ADMIN

    @classmethod
    def of(cls, project_id: str) -> Self:
        """Return the project's settings, or the defaults if it has saved none."""
        saved = ProjectDocument.objects.filter(project_id=project_id, name=cls.name)
        return cls.model_validate(saved.values_list("content", flat=True).first() or {})

    @classmethod
    def of_all(cls) -> defaultdict[str, Self]:
        """Return the settings by project id. A project that has saved none isn't listed, but gets the defaults."""
        rows = ProjectDocument.objects.filter(name=cls.name).values_list("project_id", "content")
        saved = {project_id: cls.model_validate(content) for project_id, content in rows}
        return defaultdict(cls, saved)

    @transaction.atomic
    def save(self, *, access: Access, project_id: str) -> None:
        access.require(project_id, self.editor)
        content = self.model_dump(mode="json")
        ProjectDocument.objects.update_or_create(project_id=project_id, name=self.name, defaults={"content": content})
        audit.record(f"{self.name}.changed", actor=access.user, project_id=project_id, settings=content)
