"""Finished runs, written straight into an installation's database and keys folder, as if it had played them."""

import hashlib
import json
import os
import random
from collections import defaultdict
from datetime import timedelta

from django.conf import settings
from django.db import transaction

from apps.approvals.models import Approval, Decision
from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.audit.offline import SALT_BYTES
from apps.budgets.models import DailyUsage
from apps.core.ids import first_id_at
from apps.runs.models import Event, Item, Run, ToolCall, Turn
from apps.sealing.keys import KEY_BYTES
from tests.support.bulk import Table

SUSPENDED = {"state": "idle", "environment_state": "suspended"}
COMMANDS = ("make test", "git push origin main", "npm install", "ls -la src", "python report.py")
OUTPUT = b"".join(b"test_%d passed\n" % number for number in range(5))
TICK = timedelta(microseconds=10)


def _json(value):
    return json.dumps(value).encode()


class History:
    """A run of one command has four items, ten events and five audit entries. One that asked has three more entries."""

    def __init__(self):
        self._tables = {
            model: Table(model) for model in (Run, Turn, Item, ToolCall, Event, Approval, Decision, Entry, DailyUsage)
        }
        self._random, self._count = random.Random(0), 0

    def add_run(self, *, project, owner, at, commands=1, reviewer=None, ending=SUSPENDED):
        """With a reviewer, each command was asked about. `ending` has the run's last columns. Returns the run's id."""
        self._now, self._project_id, self._numbers = at, project.id, defaultdict(int)
        self._count += 1
        self._run_id, self._turn_id = self._id("run"), self._id("turn")
        with open(os.open(settings.DATA.keys / self._run_id, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as key:
            key.write(os.urandom(KEY_BYTES))
        title = f"Look into ticket {self._count}"
        self._emit("run.created")
        self._audit("run.created", owner, harness="sandgate", mode="workspace-write")
        self._emit("turn.created")
        self._item("user", "item.changed", text=title)
        for _ in range(commands):
            self._command(reviewer)
        answer = self._item("assistant", text="It is done.")
        self._emit("item.done", answer)
        self._item("turn_end")
        self._emit("turn.ended")
        self._audit("turn.completed", subject_id=self._turn_id)
        self._add(Turn, id=self._turn_id, status="completed", created_at=at, started_at=at, ended_at=self._now)
        self._close(owner, title, at, ending)
        return self._run_id

    @transaction.atomic
    def flush(self):
        for table in self._tables.values():
            table.flush()

    def _close(self, owner, title, began, ending):
        tokens = self._random.randrange(1000, 50_000)
        content = {"title": title, "metadata": {"customer": str(self._count % 997)}, "agent": {"model": "playbook"}}
        self._tables[Run].add(
            self._run_id,
            {name: _json(value) for name, value in (content | {"environment": {}}).items()},
            id=self._run_id,
            project_id=self._project_id,
            owner_id=owner.id,
            sandbox_mode="workspace-write",
            approval_policy="on-request",
            last_event=self._numbers["event"],
            last_step=self._numbers["step"] + 1,
            created_at=began,
            **dict.fromkeys(("active_at", "state_since", "used_at"), self._now),
            **ending,
        )
        usage = {"input_tokens": tokens, "output_tokens": tokens // 10, "model_micros": tokens * 2, "sandbox_ms": 9000}
        self._add(DailyUsage, project_id=self._project_id, day=began.date(), **usage)

    def _command(self, reviewer):
        self._numbers["step"] += 1
        command, call_id, item_id = self._random.choice(COMMANDS), self._id("call"), self._item("call")
        action = {"kind": "command", "command": command, "workdir": "/workspace", "escalated": bool(reviewer)}
        invocation = {"call_id": call_id, "name": "exec_command", "arguments": json.dumps({"cmd": command})}
        self._audit("action.asked" if reviewer else "action.allowed", subject_id=call_id, request=action)
        self._add(
            ToolCall,
            {"invocation": _json(invocation), "action": _json(action), "result": _json([{"text": OUTPUT.decode()}])},
            id=call_id,
            item_id=item_id,
            approval_id=self._approve(item_id, action, reviewer) if reviewer else "",
            status="completed",
            is_answered=True,
            duration_ms=120,
            exit_code=0,
            output_bytes=len(OUTPUT),
            head_bytes=len(OUTPUT),
            created_at=self._now,
            started_at=self._now,
        )
        self._audit("tool_call.started", subject_id=call_id)
        self._emit("output", item_id, OUTPUT)
        self._emit("item.done", item_id)
        self._audit("tool_call.completed", subject_id=call_id, exit_code=0)

    def _approve(self, item_id, action, reviewer):
        approval_id, asked_at, digest = self._id("approval"), self._now, os.urandom(32).hex()
        self._audit("approval.requested", subject_id=approval_id)
        self._audit("approval.approved", reviewer, subject_id=approval_id)
        self._audit("approval.used", subject_id=approval_id)
        self._add(
            Approval,
            {"action": _json(action), "because": _json("It asks to leave the sandbox.")},
            id=approval_id,
            item_id=item_id,
            kind="command",
            status="approved",
            digest=digest,
            notices_queued=1,
            created_at=asked_at,
            expires_at=asked_at + timedelta(days=1),
            closed_at=self._now,
            used_at=self._now,
        )
        decision = {"approval_id": approval_id, "reviewer_id": reviewer.id, "choice": "approve", "digest": digest}
        self._add(Decision, id=self._id("decision"), created_at=self._now, **decision)
        return approval_id

    def _item(self, kind, event="item.added", text=None):
        self._emit(event, item_id := self._id("item"))
        self._add(
            Item,
            text and {"content": _json({"parts": [{"text": text}]})},
            id=item_id,
            turn_id=self._turn_id,
            kind=kind,
            status="completed",
            position=self._numbers["event"],
            step=None if kind == "turn_end" else self._numbers["step"] or 1,
            created_at=self._now,
        )
        return item_id

    def _emit(self, kind, item_id="", data=None):
        self._numbers["event"] += 1
        number = self._numbers["event"]
        self._add(Event, data and {"data": data}, number=number, kind=kind, turn_id=self._turn_id, item_id=item_id)

    def _audit(self, action, actor=SYSTEM, subject_id="", **details):
        salted = os.urandom(SALT_BYTES) + _json(details)
        self._add(
            Entry,
            {"salted_details": salted},
            id=self._id("audit"),
            time=self._now,
            action=action,
            actor_id=actor.id,
            actor_name=actor.username,
            project_id=self._project_id,
            subject_id=subject_id,
            commitment=hashlib.sha256(salted).hexdigest(),
        )

    def _add(self, model, sealed=None, **columns):
        self._tables[model].add(self._run_id, sealed, run_id=self._run_id, **columns)

    def _id(self, prefix):
        self._now += TICK
        return first_id_at(prefix, self._now) + os.urandom(7).hex()
