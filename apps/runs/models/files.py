"""The files that a run keeps in Postgres."""

from django.contrib.postgres.fields import ArrayField
from django.db import models

from apps.runs.models.choices import Occasion
from apps.runs.models.run import RunPart
from apps.runs.models.transcript import Turn
from apps.sealing.fields import Sealed


class Artifact(RunPart):
    """Its content is the blob with the same id."""

    id_prefix = "artifact"

    turn = models.ForeignKey(Turn, models.CASCADE, null=True, related_name="artifacts")
    is_patch = models.BooleanField(default=False)  # the workspace's changes as they were put up for review
    approval_id = models.CharField(max_length=40, blank=True)
    size = models.BigIntegerField()
    version = models.CharField(max_length=64)  # a digest that changes whenever the file is written
    content_version = models.CharField(max_length=64, blank=True)  # one that survives a snapshot's restoring
    # A deleted artifact keeps its row, or the next turn would publish the unchanged file again.
    is_deleted = models.BooleanField(default=False)
    sealed_path = models.BinaryField()

    path = Sealed[str](str)


class Snapshot(RunPart):
    """A run's files at one moment. Its index is the blob with the same id, and points into packs."""

    id_prefix = "snapshot"

    position = models.PositiveIntegerField()  # the run's latest event when it was taken
    occasion = models.CharField(max_length=20, choices=Occasion)
    pack_ids = ArrayField(models.CharField(max_length=40), default=list)
    file_count = models.PositiveIntegerField(default=0)
    size = models.BigIntegerField(default=0)  # of its files; or, if the disk had no room, of those that are unsaved
    added_bytes = models.BigIntegerField(default=0)  # in Postgres, beyond what earlier ones hold
    has_files = models.BooleanField(default=True)  # without any, it only records that none could be saved
    sealed_problem = models.BinaryField()

    problem = Sealed[str](str, empty="")
