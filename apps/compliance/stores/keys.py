"""The store for a run's encryption key. Destroying the key makes all that was sealed under it unreadable."""

from collections.abc import Iterable

from django.utils import timezone

from apps.compliance.models import Erasure
from apps.compliance.stores.interface import Copy, Store
from apps.runs.models import Run, Tombstone
from apps.sealing import keys


class Keys(Store):
    name = "keys"
    label = "Encryption key"
    categories = "The key without which nothing of it on the server or in a backup can be read"
    readers = "Whoever administers the server"
    folders = ("keys",)

    def copies(self, run: Run) -> Iterable[Copy]:
        return [Copy(size=keys.KEY_BYTES)]

    def is_on_receipt(self, erasure: Erasure) -> bool:
        return True

    def erase(self, erasure: Erasure) -> None:
        if erasure.keys_destroyed_at and not _has_stored_key(erasure):
            return
        for key_id in erasure.key_ids:
            keys.destroy(key_id)
        Tombstone.objects.filter(run_id__in=erasure.run_ids).update(key_destroyed=True)
        erasure.keys_destroyed_at = timezone.now()
        erasure.save(update_fields=["keys_destroyed_at"])

    def remains(self, erasure: Erasure) -> str:
        if not erasure.keys_destroyed_at or _has_stored_key(erasure):
            return "A key is still there."
        since_destruction = timezone.now() - erasure.keys_destroyed_at
        if since_destruction.total_seconds() < keys.CACHE_SECONDS:
            return "A process may use its copy for a few seconds more."
        return ""


def _has_stored_key(erasure: Erasure) -> bool:
    return any(keys.read_stored(key_id) for key_id in erasure.key_ids)
