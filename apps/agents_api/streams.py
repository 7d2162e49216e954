"""Server-sent events.

A Django view would hold a thread for as long as its stream is open. So the view only authorizes, and
answers with a header that says what to stream; this middleware takes over once Django has finished.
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
from apps.core.database import query
from apps.core.errors import BadRequest, SandgateError
from apps.core.hints import Hint, listen
from apps.core.request_limits import Application, Receive, Scope, Send
from apps.runs.models import EventKind, Run
from apps.runs.selectors import get_run
from apps.runs.step_queries import events_between
from apps.sealing.keys import KeyGone

HANDOVER_HEADER = b"x-sandgate-stream"
HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]
AFTER_A_TURN = (EventKind.RUN_IDLE, EventKind.RUN_HALTED, EventKind.RUN_BUDGET_REACHED)
POLL_SECONDS = 2
KEEP_ALIVE_SECONDS = 10
# One of OpenAI's examples gives up after 60 s without an event, and a reviewer can take longer.
REMINDER_SECONDS = 20


@dataclass
class Subscription:
    run_id: str
    user_id: str
    after: int
    # How many frames of the event `after + 1` the client already has
    seen_frames: int = 0
    ends_with_turn: bool = False


def stream_response(subscription: Subscription) -> HttpResponse:
    return HttpResponse(headers={HANDOVER_HEADER.decode(): json.dumps(asdict(subscription))})


def subscription_for(run: Run, user_id: str, last_event_id: str | None) -> Subscription:
    """The SDK's helpers adopt the first turn that they see, so nothing is replayed unless it is asked for."""
    if not last_event_id:
        return Subscription(run.id, user_id, run.last_event)
    match = re.fullmatch(r"(?:evt_)?(\d{1,9})(?:_(\d{1,3}))?", last_event_id)
    if not match or int(match[1]) > run.last_event:
        raise BadRequest("Last-Event-ID is not the id of one of this session's events.", param="Last-Event-ID")
    if match[2] is None:
        return Subscription(run.id, user_id, int(match[1]))
    return Subscription(run.id, user_id, int(match[1]) - 1, seen_frames=int(match[2]) + 1)


class EventStreams:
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
        token = dict(scope["headers"])[b"authorization"].decode().partition(" ")[2]
        await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
        stream = asyncio.create_task(_Stream(Subscription(**json.loads(handover)), token).serve(send))
        hang_up = asyncio.ensure_future(receive())
        hang_up.add_done_callback(lambda _: stream.cancel())
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await stream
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
                text = await query(self._read)
                if text or time.monotonic() - last_write_at > KEEP_ALIVE_SECONDS:
                    await send({"type": "http.response.body", "body": (text or ":\n").encode(), "more_body": True})
                    last_write_at = time.monotonic()
                if not self._is_behind and not self._is_over:
                    await listener.wait(POLL_SECONDS)
        await send({"type": "http.response.body"})

    def _read(self) -> str:
        """Access is checked on every read, so nothing is sent after it ends."""
        position = replace(self._subscription)
        try:
            run = get_run(authenticate_token(self._token), self._subscription.run_id)
            text = self._new_frames(run) or self._reminder(run)
        except (OperationalError, InterfaceError):  # Postgres is restarting; go on from the same event
            self._subscription, self._is_over, self._is_behind = position, False, False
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
        translator, frames = Translator(run, events), []
        for event in events:
            shapes = list(enumerate(translator.translate(event)))[subscription.seen_frames :]
            frames += [_frame(shape, f"evt_{event.number}_{index}") for index, shape in shapes]
            subscription.after, subscription.seen_frames = event.number, 0
            if event.kind == EventKind.RUN_EXPIRED or (subscription.ends_with_turn and event.kind in AFTER_A_TURN):
                self._is_over = True
                break
        self._is_behind = subscription.after < run.last_event
        return "".join(frames)

    def _reminder(self, run: Run) -> str:
        is_held = run.active_turn_id and not run.needs_results and not self._is_behind
        if is_held and time.monotonic() - self._last_frame_at > REMINDER_SECONDS - POLL_SECONDS:
            return _frame({"type": f"{PREFIX}in_progress", "session": resources.session(run)})
        return ""


def _frame(shape: Json, event_id: str | None = None) -> str:
    """A frame that isn't a stored event has no `id:`, since a stream can't resume from it."""
    data = json.dumps({**shape, "event_id": event_id or f"notice_{secrets.token_hex(8)}"})
    return (f"id: {event_id}\n" if event_id else "") + f"event: {shape['type']}\ndata: {data}\n\n"
