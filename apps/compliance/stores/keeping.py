"""The keys, and the backups that hold copies of them."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from apps.backups import erasure_list
from apps.backups.models import KeyBackup
from apps.backups.scrubbing import may_hold, scrub_everywhere
from apps.compliance.models import Erasure
from apps.compliance.stores.interface import NOT_DECLARED, Copy, Place, Store
from apps.runs.models import Run, Tombstone
from apps.sealing import keys

ADMINISTRATORS = "Whoever administers the server"


class Keys(Store):
    name, label = "keys", "Encryption key"
    categories = "The key without which nothing of it on the server or in a backup can be read"
    readers = ADMINISTRATORS
    folders = ("keys",)

    def copies(self, run: Run) -> Iterable[Copy]:
        return [Copy(size=keys.KEY_BYTES)]

    def erase(self, erasure: Erasure) -> None:
        if erasure.keys_destroyed_at and not any(map(keys.read_stored, erasure.key_ids)):
            return
        for key_id in erasure.key_ids:
            keys.destroy(key_id)
        Tombstone.objects.filter(run_id__in=erasure.run_ids).update(key_destroyed=True)
        erasure.keys_destroyed_at = timezone.now()
        erasure.save(update_fields=["keys_destroyed_at"])

    def remains(self, erasure: Erasure) -> str:
        if not erasure.keys_destroyed_at or any(map(keys.read_stored, erasure.key_ids)):
            return "A key is still there."
        is_cached = (timezone.now() - erasure.keys_destroyed_at).total_seconds() < keys.CACHE_SECONDS
        return "A process may use its copy for a few seconds more." * is_cached


class Backups(Store):
    name, label = "backups", "Backups"
    categories = "All of it that is on the server, encrypted, and apart from that its key"
    readers = "Whoever holds both a data backup and its key backup"
    place, duty = Place.ELSEWHERE, "restoring_files"
    models = (KeyBackup,)

    def copies(self, run: Run) -> Iterator[Copy]:
        if taken := list(_since(run.created_at)):
            if ours := [each for each in taken if not each.is_left_alone]:
                last = max(each.expires_at for each in ours)
                until = f"Their keys expire by {last:%Y-%m-%d}, but the newest backup is always kept"
                yield Copy(detail=f"Backups since it started: {len(ours):,}", region=NOT_DECLARED, retention=until)
            yield Copy(
                "Any copies that were made of the key backups",
                "Replace them with the files in the key backups' folder, or confirm that there are none.",
                region=NOT_DECLARED,
                retention="Not known",
            )
            yield from _folders_left_alone(taken, [run.id])

    def erase(self, erasure: Erasure) -> None:
        list_erasure(erasure)
        scrub_everywhere(erasure.key_ids)

    def remains(self, erasure: Erasure) -> str:
        return "It is not yet on the list of erasures that a restore repeats." * (not erasure.is_listed)

    def unreached(self, erasure: Erasure) -> Iterator[Copy]:
        taken = list(_since(erasure.oldest_at).filter(created_at__lte=erasure.created_at, pruned_at=None))
        yield from _folders_left_alone(taken, erasure.key_ids)
        for each in taken:
            if not each.is_left_alone and may_hold(each, erasure.key_ids):
                yield Copy(
                    f"The key backup {each.stem}, which is out of reach in {each.folder}",
                    f"It still opens its data backup. Destroy it, at the latest on {each.expires_at:%Y-%m-%d}.",
                )


def list_erasure(erasure: Erasure) -> None:
    if not erasure.is_listed:
        entry = erasure_list.Erased(erasure_id=erasure.id, time=erasure.created_at, key_ids=erasure.key_ids)
        erasure_list.append(erasure_list.own_path(), [entry])
        erasure.is_listed = True
        erasure.save(update_fields=["is_listed"])


def _folders_left_alone(backups: list[KeyBackup], key_ids: list[str]) -> Iterator[Copy]:
    left_alone = [each for each in backups if each.is_left_alone and not each.pruned_at]
    for folder in sorted({each.folder for each in left_alone if may_hold(each, key_ids)}):
        yield Copy(
            f"The key backups in {folder}, which date from before the restore",
            "They still open their data backups. Take a backup into that folder, which carries this erasure there, "
            "or destroy them. If this installation is a trial, erase it in the real one.",
            region=NOT_DECLARED,
            retention="Not known",
        )


def _since(moment: datetime) -> QuerySet[KeyBackup]:
    return KeyBackup.objects.filter(created_at__gte=moment).order_by("id")
