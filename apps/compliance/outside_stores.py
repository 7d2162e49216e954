"""The stores that a project adds to its runs' data maps."""

from typing import Annotated

from django.db import transaction
from pydantic import Field, StringConstraints

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.compliance.models import OutsideStore
from apps.core.api import Body
from apps.core.errors import NotFound

ShortText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00]*$")]


class NewStore(Body):
    name: ShortText = Field(
        min_length=1, title="Name", description="Such as the help desk, or your application's logs."
    )
    owner: ShortText = Field(min_length=1, title="Owner", description="A person or a team.")
    advice: ShortText = Field(min_length=1, title="What to do on an erasure")
    categories: ShortText = Field("", title="Categories of data")
    readers: ShortText = Field("", title="Who can read it")
    region: ShortText = Field("", title="Region")
    retention: ShortText = Field("", title="Retention")


@transaction.atomic
def add_store(*, access: Access, project_id: str, new: NewStore) -> OutsideStore:
    access.require(project_id, Role.COMPLIANCE)
    store = OutsideStore.objects.create(project_id=project_id, **new.model_dump())
    audit.record("store.added", actor=access.user, project_id=project_id, subject_id=store.id, name=store.name)
    return store


@transaction.atomic
def remove_store(*, access: Access, project_id: str, store_id: str) -> None:
    access.require(project_id, Role.COMPLIANCE)
    deleted = 0
    if store_id.isidentifier():
        deleted, _ = OutsideStore.objects.filter(project_id=project_id, id=store_id).delete()
    if not deleted:
        raise NotFound(f"There is no store '{store_id}'.")
    audit.record("store.removed", actor=access.user, project_id=project_id, subject_id=store_id)
