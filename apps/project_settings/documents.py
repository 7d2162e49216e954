"""Reading and saving a project's groups of settings."""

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
    """Each field's title and description are its label and help on the page."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: ClassVar[str]
    editor: ClassVar[Role] = Role.ADMIN

    @classmethod
    def of(cls, project_id: str) -> Self:
        [content] = ProjectDocument.objects.filter(project_id=project_id, name=cls.name).values_list(
            "content"
        ).first() or [{}]
        return cls.model_validate(content)

    @classmethod
    def of_all(cls) -> defaultdict[str, Self]:
        """By project id. It lists only the projects that have saved one."""
        rows, default = ProjectDocument.objects.filter(name=cls.name).values_list("project_id", "content"), cls()
        return defaultdict(lambda: default, {project_id: cls.model_validate(content) for project_id, content in rows})

    @transaction.atomic
    def save(self, *, access: Access, project_id: str) -> None:
        access.require(project_id, self.editor)
        content = self.model_dump(mode="json")
        ProjectDocument.objects.update_or_create(project_id=project_id, name=self.name, defaults={"content": content})
        audit.record(f"{self.name}.changed", actor=access.user, project_id=project_id, settings=content)
