"""Server-sent events.

A Django view would hold a thread for as long as its stream is open. So the view only authorizes, and
answers with a header that says what to stream; `EventStreamMiddleware` takes over once Django has finished.

A frame is one of the API's events. One stored event can become several frames, so a frame's id is `evt_NUMBER_INDEX`.
"""

import asyncio
import contextlib
import json
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import HttpResponse

from apps.accounts.tokens import authenticate_token
from apps.agents_api import resources
from apps.agents_api.events import PREFIX, Translator
from apps.agents_api.resources import Json
from apps.core.database import in_database_thread
from apps.core.errors import BadRequest, SandgateError
from apps.core.hints import Hint, listen
from apps.core.request_limits import Application, Receive, Scope, Send
from apps.runs.models import Event, EventKind, Run
from apps.runs.selectors import get_run
from apps.runs.step_queries import events_between
from apps.sealing.keys import KeyGone

HANDOVER_HEADER = b"x-sandgate-stream"
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]
EVENTS_AFTER_A_TURN = (EventKind.RUN_IDLE, EventKind.RUN_HALTED, EventKind.RUN_BUDGET_REACHED)
POLL_SECONDS = 2
KEEP_ALIVE_SECONDS = 10
KEEP_ALIVE_COMMENT = ":\n"
# One of OpenAI's examples gives up after 60 s without an event, and a reviewer can take longer.
REMINDER_SECONDS = 20


@dataclass
class Subscription:
    run_id: str
    user_id: str
    after: int  # the number of the last event that the client has in full
    seen_frames: int = 0  # how many frames of the next event the client already has
    ends_with_turn: bool = False


def stream_response(subscription: Subscription) -> HttpResponse:
    return HttpResponse(headers={HANDOVER_HEADER.decode(): json.dumps(asdict(subscription))})


def subscription_for(run: Run, user_id: str, last_event_id: str | None) -> Subscription:
    """Start after `last_event_id`, or else from now, because the SDK's helpers adopt the first turn that they see."""
    if not last_event_id:
        return Subscription(run.id, user_id, after=run.last_event)
    match = re.fullmatch(r"(?:evt_)?(?P<event>\d{1,9})(?:_(?P<frame>\d{1,3}))?", last_event_id)
    if not match or int(match["event"]) > run.last_event:
        raise BadRequest("Last-Event-ID is not the id of one of this session's events.", param="Last-Event-ID")
    event_number = int(match["event"])
    if match["frame"] is None:
        return Subscription(run.id, user_id, after=event_number)
    return Subscription(run.id, user_id, after=event_number - 1, seen_frames=int(match["frame"]) + 1)


class EventStreamMiddleware:
    """ASGI middleware that replaces a view's `stream_response` with the stream that it asks for."""

    def __init__(self, application: Application) -> None:
        self.application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handover: bytes | None = None

        async def intercept(message: Mapping[str, Any]) -> None:
            nonlocal handover
            if message["type"] == "http.response.start":
                handover = dict(message["headers"]).get(HANDOVER_HEADER)
            if handover is None:
                await send(message)

        await self.application(scope, receive, intercept)
        if handover is None:
            return
        authorization = dict(scope["headers"])[b"authorization"].decode()
        token = authorization.partition(" ")[2]
        subscription = Subscription(**json.loads(handover))
        await _serve_until_hang_up(_Stream(subscription, token), receive, send)


async def _serve_until_hang_up(stream: "_Stream", receive: Receive, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
    serving = asyncio.create_task(stream.serve(send))
    hang_up = asyncio.ensure_future(receive())
    hang_up.add_done_callback(lambda _: serving.cancel())
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await serving
    finally:
        hang_up.cancel()


class _Stream:
    def __init__(self, subscription: Subscription, token: str) -> None:
        self._subscription = subscription
        self._token = token
        self._is_over = False
        self._is_behind = False
        self._last_frame_at = time.monotonic()

    async def serve(self, send: Send) -> None:
        last_write_at = float("-inf")
        new_events = Hint.NEW_EVENTS.about(self._subscription.run_id)
        access_changed = Hint.ACCESS_CHANGED.about(self._subscription.user_id)
        async with listen(new_events, access_changed) as listener:
            while not self._is_over:
                text = await in_database_thread(self._read)
                if text or time.monotonic() - last_write_at > KEEP_ALIVE_SECONDS:
                    body = (text or KEEP_ALIVE_COMMENT).encode()
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                    last_write_at = time.monotonic()
                if not self._is_behind and not self._is_over:
                    await listener.wait(POLL_SECONDS)
        await send({"type": "http.response.body"})

    def _read(self) -> str:
        """Return the frames to send now. Each read checks access again, so nothing is sent after access ends."""
        position = replace(self._subscription)
        try:
            run = get_run(authenticate_token(self._token), self._subscription.run_id)
            text = self._new_frames(run) or self._reminder(run)
        except (OperationalError, InterfaceError):  # Postgres is restarting; go on from the same event
            self._subscription = position
            self._is_over = False
            self._is_behind = False
            return ""
        except (SandgateError, KeyGone) as error:
            self._is_over = True
            message = error.message if isinstance(error, SandgateError) else "The session was deleted."
            details = {"type": "invalid_request_error", "code": "stream_closed", "message": message, "param": None}
            return _frame({"type": "error", "session_id": self._subscription.run_id, "error": details})
        if text:
            self._last_frame_at = time.monotonic()
        return text

    def _new_frames(self, run: Run) -> str:
        subscription = self._subscription
        events = events_between(run.id, after=subscription.after, last=run.last_event)
        translator = Translator(run, events)
        frames = []
        for event in events:
            for index, fields in enumerate(translator.translate(event)):
                if index >= subscription.seen_frames:
                    frames.append(_frame(fields, f"evt_{event.number}_{index}"))
            subscription.after = event.number
            subscription.seen_frames = 0
            if self._ends_stream(event):
                self._is_over = True
                break
        self._is_behind = subscription.after < run.last_event
        return "".join(frames)

    def _ends_stream(self, event: Event) -> bool:
        if event.kind == EventKind.RUN_EXPIRED:
            return True
        return self._subscription.ends_with_turn and event.kind in EVENTS_AFTER_A_TURN

    def _reminder(self, run: Run) -> str:
        """Repeat that the session is in progress, if its turn has been silent for so long that a client may give up."""
        if not run.active_turn_id or run.needs_results or self._is_behind:
            return ""
        silent_seconds = time.monotonic() - self._last_frame_at
        if silent_seconds <= REMINDER_SECONDS - POLL_SECONDS:
            return ""
        return _frame({"type": f"{PREFIX}in_progress", "session": resources.session(run)})


def _frame(fields: Json, event_id: str | None = None) -> str:
    """Format one frame. If it isn't a stored event it has no `id:` line, since a stream can't resume from it."""
    data = json.dumps({**fields, "event_id": event_id or f"notice_{secrets.token_hex(8)}"})
    id_line = f"id: {event_id}\n" if event_id else ""
    return f"{id_line}event: {fields['type']}\ndata: {data}\n\n"
