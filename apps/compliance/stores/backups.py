"""The store for backups. An erasure takes its keys out of the key backups, so the data backups needn't change."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import QuerySet

from apps.backups import erasure_list
from apps.backups.models import KeyBackup
from apps.backups.scrubbing import may_hold, scrub_everywhere
from apps.compliance.models import Erasure
from apps.compliance.stores.interface import NOT_DECLARED, NOT_KNOWN, Copy, Place, Store
from apps.runs.models import Run


class Backups(Store):
    name = "backups"
    label = "Backups"
    categories = "All of it that is on the server, encrypted, and apart from that its key"
    readers = "Whoever holds both a data backup and its key backup"
    place = Place.ELSEWHERE
    duty = "restoring_files"
    models = (KeyBackup,)

    def copies(self, run: Run) -> Iterator[Copy]:
        return self._copies_in(list(_taken_since(run.created_at)), run)

    def copies_with_advice(self, runs: Sequence[Run]) -> Iterator[tuple[Run, Copy]]:
        all_backups = list(KeyBackup.objects.order_by("id")) if runs else []
        for run in runs:
            backups = [backup for backup in all_backups if backup.created_at >= run.created_at]
            yield from ((run, copy) for copy in self._copies_in(backups, run) if copy.advice)

    def _copies_in(self, backups: list[KeyBackup], run: Run) -> Iterator[Copy]:
        if not backups:
            return
        if managed := [backup for backup in backups if not backup.is_left_alone]:
            last_expiry = max(backup.expires_at for backup in managed)
            retention = f"Their keys expire by {last_expiry:%Y-%m-%d}, but the newest backup is always kept"
            yield Copy(detail=f"Backups since it started: {len(managed):,}", region=NOT_DECLARED, retention=retention)
        yield Copy(
            "Any copies that were made of the key backups",
            "Replace them with the files in the key backups' folder, or confirm that there are none.",
            region=NOT_DECLARED,
            retention=NOT_KNOWN,
        )
        yield from _folders_left_alone(backups, [run.id])

    def is_on_receipt(self, erasure: Erasure) -> bool:
        return True

    def erase(self, erasure: Erasure) -> None:
        add_to_erasure_list(erasure)
        scrub_everywhere(erasure.key_ids)

    def remains(self, erasure: Erasure) -> str:
        if erasure.is_listed:
            return ""
        return "It is not yet on the list of erasures that a restore repeats."

    def unreached(self, erasure: Erasure) -> Iterator[Copy]:
        backups = list(_taken_since(erasure.oldest_at).filter(created_at__lte=erasure.created_at, pruned_at=None))
        yield from _folders_left_alone(backups, erasure.key_ids)
        for backup in backups:
            if not backup.is_left_alone and may_hold(backup, erasure.key_ids):
                yield Copy(
                    f"The key backup {backup.stem}, which is out of reach in {backup.folder}",
                    f"It still opens its data backup. Destroy it, at the latest on {backup.expires_at:%Y-%m-%d}.",
                )


def add_to_erasure_list(erasure: Erasure) -> None:
    """Put the erasure on the list that a restore repeats, unless it is there already."""
    if erasure.is_listed:
        return
    entry = erasure_list.Entry(
        erasure_id=erasure.id, time=erasure.created_at, key_ids=erasure.key_ids, blanked_ids=erasure.blanked_ids
    )
    erasure_list.append(erasure_list.own_path(), [entry])
    erasure.is_listed = True
    erasure.save(update_fields=["is_listed"])


def _folders_left_alone(backups: list[KeyBackup], key_ids: list[str]) -> Iterator[Copy]:
    """Yield the folders that may hold the keys, but that Sandgate has not changed since a restore."""
    left_alone = [backup for backup in backups if backup.is_left_alone and not backup.pruned_at]
    folders = {backup.folder for backup in left_alone if may_hold(backup, key_ids)}
    for folder in sorted(folders):
        yield Copy(
            f"The key backups in {folder}, which date from before the restore",
            "They still open their data backups. Take a backup into that folder, which carries this erasure there, "
            "or destroy them. If this installation is a trial, erase it in the real one.",
            region=NOT_DECLARED,
            retention=NOT_KNOWN,
        )


def _taken_since(moment: datetime) -> QuerySet[KeyBackup]:
    return KeyBackup.objects.filter(created_at__gte=moment).order_by("id")
