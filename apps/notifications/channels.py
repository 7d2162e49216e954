"""A project's channels, which Apprise addresses. An address holds a token, so it is sealed and never shown."""

from typing import Any
from urllib.parse import parse_qsl

from django.db import transaction

from apps.accounts.models import Project
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.core.errors import BadRequest, NotFound
from apps.notifications.models import Channel
from apps.sealing.owners import under_new_key

# The URL schemes that a channel may have. Apprise has others, some of which act on the server itself.
SERVICES = (
    "mailto",
    "mailtos",
    "slack",
    "discord",
    "workflow",
    "workflows",
    "gchat",
    "mmost",
    "mmosts",
    "rocket",
    "rockets",
    "zulip",
    "matrix",
    "matrixs",
    "tgram",
    "ntfy",
    "ntfys",
    "gotify",
    "gotifys",
    "pover",
    "pagerduty",
    "json",
    "jsons",
)
# The options that a channel's URL may have. None of these names a file on the server, as some of Apprise's do.
OPTIONS = (
    "to",
    "cc",
    "bcc",
    "from",
    "name",
    "reply",
    "smtp",
    "user",
    "pass",
    "mode",
    "channel",
    "priority",
    "format",
    "token",
    "api-version",
    "sig",
    "sp",
    "sv",
    "key",
    "region",
)


def notifier_for(url: str) -> Any:
    import apprise  # loading its services takes a moment, and most processes never need them

    notifier = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Sandgate", app_desc="Sandgate", async_mode=False))
    notifier.add(apprise.Apprise.instantiate(url, asset=notifier.asset) or [])
    return notifier


def add_channel(*, project: Project, label: str, url: str, actor: Actor, hears: str = "both") -> Channel:
    """Add a channel. `hears` is what it is sent: "requests", "alerts", "both" or "checkpoints"."""
    _check_url(url)
    notifier = notifier_for(url)
    if not notifier:
        raise BadRequest("Apprise can't read this address. Check it against Apprise's page for that service.")
    channel = Channel(project=project, label=label, service=str(notifier[0].service_name))
    channel.hears_requests = hears not in ("alerts", "checkpoints")
    channel.hears_alerts = hears not in ("requests", "checkpoints")
    channel.checkpoint_due_at = channel.created_at if hears == "checkpoints" else None
    with under_new_key(channel.id):
        channel.url = url
        channel.save(force_insert=True)
        audit.record(
            "channel.added", actor=actor, project_id=project.id, subject_id=channel.id, service=channel.service
        )
    return channel


def get_channel(project: Project, channel_id: str) -> Channel:
    channel = project.channels.filter(id=channel_id).first() if channel_id.isidentifier() else None
    if channel is None:
        raise NotFound("There is no such channel.")
    return channel


@transaction.atomic
def remove_channel(*, channel: Channel, actor: Actor) -> None:
    audit.record("channel.removed", actor=actor, project_id=channel.project_id, subject_id=channel.id)
    channel.erase()


def _check_url(url: str) -> None:
    scheme = url.partition("://")[0].lower()
    if scheme not in SERVICES:
        raise BadRequest(f"The address must start with one of these and ://, as in slack://…: {', '.join(SERVICES)}.")
    query = url.partition("?")[2].replace(";", "&")
    for name, _ in parse_qsl(query):
        if name not in OPTIONS:
            raise BadRequest(f"Sandgate doesn't pass on the option '{name[:30]}'. It takes: {', '.join(OPTIONS)}.")
