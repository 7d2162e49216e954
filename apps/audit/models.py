import json
import uuid

import pgtrigger
from django.db import models
from django.db.models.functions import Upper
from django.utils import timezone

from apps.audit.offline import SALT_BYTES
from apps.core.ids import Identified
from apps.sealing import keys
from apps.sealing.errors import KeyGone
from apps.sealing.fields import Sealed

INSTALLATION_KEY = "audit"  # the id of the key for what belongs to no run and is never erased


def _append_only() -> pgtrigger.Trigger:
    return pgtrigger.Trigger(
        name="append_only",
        when=pgtrigger.Before,
        operation=pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate,
        level=pgtrigger.Statement,
        func="RAISE EXCEPTION 'The audit log is append-only';",
    )


class Entry(Identified):
    """An entry of the audit log. It has plain ids and no foreign keys, so that it outlives whatever it speaks of."""

    id_prefix = "audit"

    version = models.PositiveSmallIntegerField(default=1)
    time = models.DateTimeField()
    action = models.CharField(max_length=60)
    actor_id = models.CharField(max_length=40)
    actor_name = models.CharField(max_length=150)
    project_id = models.CharField(max_length=40, blank=True)
    run_id = models.CharField(max_length=40, blank=True)
    subject_id = models.CharField(max_length=40, blank=True)
    # An exception to the usual rules, which must stay visible after the run's details are erased.
    exception = models.CharField(max_length=40, blank=True)
    # SHA-256 of the salted details. The salt is sealed with them, so erasure leaves nothing to guess at.
    commitment = models.CharField(max_length=64)
    sealed_salted_details = models.BinaryField()

    salted_details = Sealed[bytes](bytes)

    class Meta:
        indexes = [
            models.Index(fields=["project_id", "id"]),
            models.Index(fields=["run_id", "id"]),
            models.Index(fields=["action"], opclasses=["varchar_pattern_ops"], name="entries_by_action"),
            models.Index(Upper("actor_name"), name="entries_by_actor"),
            models.Index(fields=["subject_id", "action"], name="entries_by_subject"),
            models.Index(fields=["subject_id", "id"], condition=models.Q(action="grant.used"), name="uses_of_grants"),
        ]
        triggers = [
            _append_only(),
            pgtrigger.Trigger(
                name="queue_for_the_tree",
                when=pgtrigger.After,
                operation=pgtrigger.Insert,
                func="INSERT INTO audit_unsequenced (entry_id) VALUES (NEW.id); RETURN NULL;",
            ),
        ]

    @property
    def key_id(self) -> str:
        return self.run_id or INSTALLATION_KEY

    @property
    def opening(self) -> bytes | None:
        """Return the salted details, whose hash is the commitment, or None once the run is erased."""
        try:
            keys.load(self.key_id)  # an empty column would read as empty even without the key
            return self.salted_details or b""
        except KeyGone:
            return None

    @property
    def details(self) -> dict[str, object] | None:
        opening = self.opening
        return json.loads(opening[SALT_BYTES:]) if opening else None

    def canonical(self) -> bytes:
        """Return the bytes that stand for this entry in a proof. A version's encoding never changes."""
        ids = [self.actor_id, self.actor_name, self.project_id, self.run_id, self.subject_id]
        time = self.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        fields = [self.version, self.id, time, self.action, *ids, self.exception, self.commitment]
        return json.dumps(fields, separators=(",", ":")).encode()


class Unsequenced(models.Model):
    """An entry that isn't in the tree yet. A trigger adds it, so writers share no lock and make no second query."""

    entry_id = models.CharField(max_length=40, db_collation="C")


class Leaf(models.Model):
    """An entry's place in the Merkle tree."""

    index = models.BigIntegerField(primary_key=True)
    entry_id = models.CharField(max_length=40, db_collation="C", unique=True)
    hashes = models.BinaryField()  # of the subtrees that it completes

    class Meta:
        triggers = [_append_only()]


class Checkpoint(models.Model):
    """A signed note that gives the root hash of the tree's first `size` leaves."""

    size = models.BigIntegerField(primary_key=True)
    note = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        triggers = [_append_only()]


class DatabaseIdentity(models.Model):
    """The one row by which a worker tells its database from any other. A restored database gets a new one."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    value = models.UUIDField(default=uuid.uuid4)

    @classmethod
    def current(cls) -> str:
        identity, _ = cls.objects.get_or_create(id=1)
        return str(identity.value)
