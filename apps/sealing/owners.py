"""Rows that belong to no run, and so have a key of their own."""

import contextlib
from collections.abc import Iterator

from django.db import models, transaction
from django.utils import timezone

from apps.core.ids import Identified
from apps.sealing import blobs, keys


class KeyOwner(Identified):
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True

    @property
    def key_id(self) -> str:
        return self.id

    def erase(self) -> None:
        """Delete the row and its blobs. Call this in a transaction: the key is destroyed once that commits."""
        key_id = self.id
        blobs.delete_all_under(key_id)
        type(self)._default_manager.filter(id=key_id).delete()
        transaction.on_commit(lambda: keys.destroy(key_id))


@contextlib.contextmanager
def under_new_key(key_id: str) -> Iterator[None]:
    """Create a key, and open a transaction that stores something under it. If that fails, destroy the key."""
    keys.create(key_id)
    with transaction.atomic():
        try:
            yield
        except BaseException:
            keys.destroy(key_id)
            raise
