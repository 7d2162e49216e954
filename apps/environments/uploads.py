"""Files that are uploaded once, for runs to start with."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import NotFound, TooLarge
from apps.environments.manifest import Stored
from apps.environments.models import Upload
from apps.project_settings.residency import require_may_store
from apps.sealing import blobs
from apps.sealing.owners import under_new_key


def visible_uploads(access: Access) -> QuerySet[Upload]:
    own = Q(owner=access.user, project_id__in=access.project_ids())
    overseen = Q(project_id__in=access.project_ids(Role.COMPLIANCE))
    return Upload.objects.filter(own | overseen).exclude(expires_at__lte=timezone.now())


def get_upload(access: Access, file_id: str) -> Upload:
    upload = visible_uploads(access).filter(id=file_id).first() if file_id.isidentifier() else None
    if upload is None:
        raise NotFound(f"There is no file '{file_id}'.")
    return upload


def content_of(access: Access, file_id: str) -> Stored:
    upload = get_upload(access, file_id)
    return Stored(upload.id, upload.size, upload.id)


def check_size(name: str, size: int) -> None:
    if size > settings.MAX_UPLOAD_BYTES:
        raise TooLarge(f"{name} is over the limit of {settings.MAX_UPLOAD_BYTES >> 20} MiB.", param="file")


def create_upload(
    *, access: Access, project_id: str, name: str, data: bytes, purpose: str, lifetime: timedelta | None
) -> Upload:
    access.require(project_id, Role.MEMBER)
    require_may_store(project_id)
    check_size(name, len(data))
    upload = Upload(project_id=project_id, owner=access.user, purpose=purpose, size=len(data))
    with under_new_key(upload.id):
        upload.name = name
        upload.expires_at = upload.created_at + lifetime if lifetime else None
        blobs.store(upload.id, [data], key_id=upload.id)
        upload.save(force_insert=True)
        audit.record("file.uploaded", actor=access.user, project_id=project_id, subject_id=upload.id)
    return upload


@transaction.atomic
def delete_upload(upload: Upload, *, actor: Actor) -> None:
    audit.record("file.deleted", actor=actor, project_id=upload.project_id, subject_id=upload.id)
    upload.erase()


def delete_expired_uploads() -> None:
    for upload in Upload.objects.filter(expires_at__lte=timezone.now()):
        delete_upload(upload, actor=SYSTEM)
