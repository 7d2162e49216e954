"""The workers, as Postgres knows them."""

from datetime import timedelta

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now

SILENCE_LIMIT = timedelta(seconds=5)
# Longer than a lease, so a lost host's sandboxes have ended by themselves before another starts any.
TAKEOVER_AFTER = timedelta(seconds=settings.LEASE_SECONDS + 2)


class HostManager(models.Manager["Host"]):
    def with_database_time(self) -> models.QuerySet["Host"]:
        """Add Postgres's own time, which `Host.silence` needs, since the machines' clocks may differ."""
        return self.annotate(checked_at=Now())


class Host(models.Model):
    """A worker, with the sandboxes and workspaces on its machine."""

    id = models.CharField(primary_key=True, max_length=40)
    name = models.CharField(max_length=100, blank=True)
    version = models.CharField(max_length=40, blank=True)
    region = models.CharField(max_length=50, blank=True)
    offers = models.JSONField(default=dict)  # for each backend: whether it works there, and as what or why not
    seen_at = models.DateTimeField(null=True)
    is_draining = models.BooleanField(default=False)  # an operator's wish, which outlasts a restart
    is_closing = models.BooleanField(default=False)
    has_exited = models.BooleanField(default=False)  # cleanly, with no process left
    slots = models.PositiveIntegerField(default=0)
    busy_slots = models.PositiveIntegerField(default=0)
    sandboxes = models.PositiveIntegerField(default=0)
    free_bytes = models.BigIntegerField(default=0)
    is_low_on_disk = models.BooleanField(default=False)
    # The runs that have a sandbox or a process there. `apps.lifecycle.census` keeps these three.
    live_run_ids = ArrayField(models.CharField(max_length=40), default=list)
    census_asked = models.BigIntegerField(default=0)
    census_answered = models.BigIntegerField(default=0)

    objects = HostManager()

    @property
    def silence(self) -> timedelta | None:
        return self.__dict__["checked_at"] - self.seen_at if self.seen_at else None

    def lacks(self, backend: str) -> bool:
        return is_lacking(self.offers, backend)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.id.removeprefix('host_')[:6]})"

    @property
    def answers(self) -> bool:
        """Whether it has checked in within the last few seconds."""
        return not self.has_exited and self.silence is not None and self.silence < SILENCE_LIMIT

    @property
    def is_gone(self) -> bool:
        """Whether it has been silent for so long that its sandboxes have ended themselves."""
        return self.silence is None or self.silence > TAKEOVER_AFTER

    @property
    def state(self) -> str:
        if not self.answers:
            return "exited" if self.has_exited else "lost"
        return "draining" if self.is_draining or self.is_closing else "serving"


class Leftover(models.Model):
    """A folder that a run left behind when it moved. That worker deletes the folder, and then this row."""

    pk = models.CompositePrimaryKey("host_id", "run_id", "placement")
    host_id = models.CharField(max_length=40)
    run_id = models.CharField(max_length=40, db_index=True)
    placement = models.PositiveIntegerField()


def is_lacking(available_backends: dict[str, list[object]], backend: str) -> bool:
    """Whether a worker has found that the backend doesn't work there. One that it hasn't tried yet may work."""
    if backend not in available_backends:
        return False
    works, _description = available_backends[backend]
    return not works


def answering_hosts() -> models.QuerySet[Host]:
    return Host.objects.filter(seen_at__gt=Now() - SILENCE_LIMIT, has_exited=False)


def serving_hosts() -> models.QuerySet[Host]:
    return answering_hosts().filter(is_draining=False, is_closing=False)
