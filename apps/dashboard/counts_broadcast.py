"""What every open page is sent: the counts in its navigation bar, and the banner of Stop everything."""

import json

from django.template.loader import render_to_string

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals.selectors import count_awaiting
from apps.core.hints import Hint
from apps.dashboard.broadcast import Broadcast, Update, Viewer
from apps.dashboard.stop_banner import stop_banner_for
from apps.operations.alerts import count_unacknowledged


class CountsViewer(Viewer):
    last_message = ""


class CountsBroadcast(Broadcast):
    """The subjects are a person's projects.

    After a hint, the message is sent even if it is the same, because it also tells the page to refresh its list.
    """

    hint = Hint.PROJECT_CHANGED
    pause_seconds = 0.3

    def read_updates(self, viewers: list[CountsViewer]) -> dict[Viewer, Update]:
        access_by_user = {viewer.access.user.id: viewer.access for viewer in viewers}
        message_by_user = {user_id: _message_for(access) for user_id, access in access_by_user.items()}
        updates: dict[Viewer, Update] = {}
        for viewer in viewers:
            message = message_by_user[viewer.access.user.id]
            if viewer.may_be_behind or message != viewer.last_message:
                updates[viewer] = message
                viewer.last_message = message
                viewer.may_be_behind = False
        return updates


def _message_for(access: Access) -> str:
    message: dict[str, int | str] = {"pending": count_awaiting(access)}
    if access.project_ids(Role.OPERATOR):
        message["alerts"] = count_unacknowledged(access)
    if banner := stop_banner_for(access):
        message["stop_banner"] = render_to_string("operations/stop_banner.html", {"banner": banner})
    return json.dumps(message)
