"""Queueing notices and sending them. They carry a link, and nothing of a run."""

from collections import Counter
from datetime import timedelta

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Least, Now
from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus
from apps.audit.models import Checkpoint
from apps.audit.tree import newest_checkpoint
from apps.notifications.channels import notifier_for
from apps.notifications.models import Channel, Notice, Topic

LATEST_REMINDER = timedelta(hours=1)  # before expiry, or a quarter of the time to decide if that is less
MAX_ATTEMPTS = 10
CHECKPOINT_EVERY = timedelta(hours=1)
FIRST_RETRY, LONGEST_RETRY = timedelta(seconds=4), timedelta(minutes=30)
SENDING_TIME = timedelta(minutes=2)


@transaction.atomic
def queue_notices() -> None:
    """A request's row says which of its notices are queued, so a crash loses none."""
    unexamined = Q(examination_due=None) | Q(run__auto_review=False)  # a model may yet decide it
    pending = Approval.objects.filter(unexamined, status=ApprovalStatus.PENDING)
    lead = Least((F("expires_at") - F("created_at")) / 4, LATEST_REMINDER)
    due = {Topic.REQUEST: pending, Topic.REMINDER: pending.filter(expires_at__lte=timezone.now() + lead)}
    for stage, (topic, approvals) in enumerate(due.items()):
        claimed = approvals.filter(notices_queued=stage).select_for_update(of=["self"], skip_locked=True)
        projects = dict(claimed.values_list("id", "run__project_id"))
        for channel in Channel.objects.filter(project_id__in=set(projects.values()), hears_requests=True):
            ours = (id for id, project_id in projects.items() if project_id == channel.project_id)
            Notice.objects.bulk_create(Notice(channel=channel, topic=topic, subject_id=id) for id in ours)
        Approval.objects.filter(id__in=projects).update(notices_queued=stage + 1)


def queue_alert(project_id: str | None, cause: str) -> None:
    """Call this in the transaction that opens the alert. One about a worker goes to every project."""
    channels = Channel.objects.filter(hears_alerts=True, **({"project_id": project_id} if project_id else {}))
    Notice.objects.bulk_create(Notice(channel=channel, topic=Topic.ALERT, subject_id=cause) for channel in channels)


@transaction.atomic
def queue_checkpoints() -> None:
    now = timezone.now()
    for channel in Channel.objects.filter(checkpoint_due_at__lte=now).select_for_update(skip_locked=True):
        if (newest := newest_checkpoint()) and newest.size != channel.checkpoint_size:
            channel.notices.create(topic=Topic.CHECKPOINT, subject_id=str(newest.size))
            channel.checkpoint_size, channel.checkpoint_due_at = newest.size, now + CHECKPOINT_EVERY
            channel.save(update_fields=["checkpoint_size", "checkpoint_due_at"])


def due_notices() -> QuerySet[Notice]:
    return Notice.objects.filter(due_at__lte=Now())


def send_next() -> bool:
    """Sends one channel's due notices of one topic as one message. Returns False if there were none."""
    with transaction.atomic():
        free = due_notices().select_for_update(skip_locked=True).order_by("due_at")
        if (first := free.first()) is None:
            return False
        batch = dict(free.filter(channel=first.channel, topic=first.topic).values_list("id", "subject_id"))
        notices = Notice.objects.filter(id__in=batch)
        notices.update(due_at=timezone.now() + SENDING_TIME, attempts=F("attempts") + 1)
    waiting = (
        list(batch.values())
        if first.topic in (Topic.ALERT, Topic.CHECKPOINT)
        else list(
            Approval.objects.filter(id__in=batch.values(), status=ApprovalStatus.PENDING).values_list("id", flat=True)
        )
    )
    if (waiting or first.topic == Topic.TEST) and not _send(first.channel, *_wording(first, waiting)):
        notices.update(due_at=timezone.now() + min(FIRST_RETRY * 3**first.attempts, LONGEST_RETRY))
        notices = notices.filter(attempts__gte=MAX_ATTEMPTS)
        Channel.objects.filter(id=first.channel_id).update(given_up=F("given_up") + notices.count())
    notices.delete()
    return True


def _wording(notice: Notice, subjects: list[str]) -> tuple[str, str]:
    slug, inbox = notice.channel.project.slug, f"{settings.PUBLIC_URL}/approvals/"
    if notice.topic == Topic.TEST:
        return f"A test from Sandgate, for {slug}", f"Requests will be announced here. {inbox}"
    if notice.topic == Topic.CHECKPOINT:
        note = Checkpoint.objects.get(size=max(map(int, subjects))).note
        return "Sandgate: a checkpoint of the audit log, to keep", note
    if notice.topic == Topic.ALERT:
        causes = (f"{cause} ({count})" if count > 1 else cause for cause, count in Counter(subjects).items())
        return f"Sandgate alert for {slug}: {', '.join(causes)}", f"{settings.PUBLIC_URL}/operations/"
    subject, link = (
        (f"{len(subjects)} requests", inbox) if len(subjects) > 1 else ("A request", f"{inbox}{subjects[0]}/")
    )
    news = "will soon expire as denied" if notice.topic == Topic.REMINDER else "to review"
    return f"Sandgate: {subject} in {slug} {news}", link


def _send(channel: Channel, title: str, body: str) -> bool:
    notifier = notifier_for(channel.url)
    connection.close()
    was_sent = bool(notifier.notify(title=title, body=body))
    outcome = {"delivered_at": timezone.now(), "failed_at": None} if was_sent else {"failed_at": timezone.now()}
    Channel.objects.filter(id=channel.id).update(**outcome)
    return was_sent
