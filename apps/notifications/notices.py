"""Queueing notices for a project's channels, and sending them. A notice carries a link, and nothing of a run."""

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

REMINDER_LEAD = timedelta(hours=1)  # how long before expiry, unless a quarter of the time to decide is less
MAX_ATTEMPTS = 10
CHECKPOINT_EVERY = timedelta(hours=1)
FIRST_RETRY = timedelta(seconds=4)
LONGEST_RETRY = timedelta(minutes=30)
SENDING_TIME = timedelta(minutes=2)  # how long a sender has a row to itself


@transaction.atomic
def queue_notices() -> None:
    """Queue a notice for each new request, and a reminder for each that will soon expire."""
    # A request that a model has yet to examine is left out, because the model may decide it.
    needs_a_person = Q(examination_due=None) | Q(run__auto_review=False)
    pending = Approval.objects.filter(needs_a_person, status=ApprovalStatus.PENDING)
    lead = Least((F("expires_at") - F("created_at")) / 4, REMINDER_LEAD)
    expiring = pending.filter(expires_at__lte=timezone.now() + lead)
    _queue_for_requests(pending, Topic.REQUEST, already_queued=0)
    _queue_for_requests(expiring, Topic.REMINDER, already_queued=1)


def _queue_for_requests(approvals: QuerySet[Approval], topic: Topic, *, already_queued: int) -> None:
    """Queue the requests' next notice. Their rows count it in the same transaction, so a crash loses none."""
    claimed = approvals.filter(notices_queued=already_queued).select_for_update(of=["self"], skip_locked=True)
    project_of = dict(claimed.values_list("id", "run__project_id"))
    for channel in Channel.objects.filter(project_id__in=set(project_of.values()), hears_requests=True):
        Notice.objects.bulk_create(
            Notice(channel=channel, topic=topic, subject_id=approval_id)
            for approval_id, project_id in project_of.items()
            if project_id == channel.project_id
        )
    Approval.objects.filter(id__in=project_of).update(notices_queued=already_queued + 1)


def queue_alert(project_id: str | None, cause: str) -> None:
    """Queue an alert, in the transaction that opens it. One about a worker has no project, and goes to all."""
    channels = Channel.objects.filter(hears_alerts=True)
    if project_id:
        channels = channels.filter(project_id=project_id)
    Notice.objects.bulk_create(Notice(channel=channel, topic=Topic.ALERT, subject_id=cause) for channel in channels)


@transaction.atomic
def queue_checkpoints() -> None:
    now = timezone.now()
    for channel in Channel.objects.filter(checkpoint_due_at__lte=now).select_for_update(skip_locked=True):
        newest = newest_checkpoint()
        if newest and newest.size != channel.checkpoint_size:
            channel.notices.create(topic=Topic.CHECKPOINT, subject_id=str(newest.size))
            channel.checkpoint_size = newest.size
            channel.checkpoint_due_at = now + CHECKPOINT_EVERY
            channel.save(update_fields=["checkpoint_size", "checkpoint_due_at"])


def due_notices() -> QuerySet[Notice]:
    return Notice.objects.filter(due_at__lte=Now())


def send_next() -> bool:
    """Send one channel's due notices of one topic as one message. Return False if none was due."""
    with transaction.atomic():
        unclaimed = due_notices().select_for_update(skip_locked=True).order_by("due_at")
        first = unclaimed.first()
        if first is None:
            return False
        batch = dict(unclaimed.filter(channel=first.channel, topic=first.topic).values_list("id", "subject_id"))
        notices = Notice.objects.filter(id__in=batch)
        notices.update(due_at=timezone.now() + SENDING_TIME, attempts=F("attempts") + 1)
    subjects = _still_relevant(first.topic, list(batch.values()))
    if not subjects and first.topic != Topic.TEST:
        notices.delete()
        return True
    title, body = _title_and_body(first, subjects)
    if _send(first.channel, title, body):
        notices.delete()
    else:
        _retry_or_give_up(notices, first)
    return True


def _still_relevant(topic: str, subjects: list[str]) -> list[str]:
    """Drop the requests that were decided while their notices waited."""
    if topic in (Topic.ALERT, Topic.CHECKPOINT):
        return subjects
    pending = Approval.objects.filter(id__in=subjects, status=ApprovalStatus.PENDING)
    return list(pending.values_list("id", flat=True))


def _retry_or_give_up(notices: QuerySet[Notice], first: Notice) -> None:
    notices.update(due_at=timezone.now() + min(FIRST_RETRY * 3**first.attempts, LONGEST_RETRY))
    exhausted = notices.filter(attempts__gte=MAX_ATTEMPTS)
    Channel.objects.filter(id=first.channel_id).update(given_up=F("given_up") + exhausted.count())
    exhausted.delete()


def _title_and_body(notice: Notice, subjects: list[str]) -> tuple[str, str]:
    slug = notice.channel.project.slug
    inbox = f"{settings.PUBLIC_URL}/approvals/"
    if notice.topic == Topic.TEST:
        return f"A test from Sandgate, for {slug}", f"Requests will be announced here. {inbox}"
    if notice.topic == Topic.CHECKPOINT:
        note = Checkpoint.objects.get(size=max(map(int, subjects))).note
        return "Sandgate: a checkpoint of the audit log, to keep", note
    if notice.topic == Topic.ALERT:
        causes = (f"{cause} ({count})" if count > 1 else cause for cause, count in Counter(subjects).items())
        return f"Sandgate alert for {slug}: {', '.join(causes)}", f"{settings.PUBLIC_URL}/operations/"
    news = "will soon expire as denied" if notice.topic == Topic.REMINDER else "to review"
    if len(subjects) > 1:
        return f"Sandgate: {len(subjects)} requests in {slug} {news}", inbox
    return f"Sandgate: A request in {slug} {news}", f"{inbox}{subjects[0]}/"


def _send(channel: Channel, title: str, body: str) -> bool:
    notifier = notifier_for(channel.url)
    connection.close()  # a slow service must not hold a connection to Postgres
    was_sent = bool(notifier.notify(title=title, body=body))
    row = Channel.objects.filter(id=channel.id)
    if was_sent:
        row.update(delivered_at=timezone.now(), failed_at=None)
    else:
        row.update(failed_at=timezone.now())
    return was_sent
