"""A run's model, as both harnesses ask it: within its context, and without what its server has refused."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from apps.audit.log import SYSTEM
from apps.llm import playbook, reshaping, sizes
from apps.llm.adapting import Adaptation, AdaptingModel, unanswered_keys
from apps.llm.conversation import Ending, Entry, Note, Preamble, Reply, Request, UserMessage, Watcher
from apps.llm.endpoints import endpoint_for_model, listed_model, why_no_endpoint
from apps.llm.errors import ModelError, Refused, Remedy
from apps.llm.memory import Measurement, ModelMemory
from apps.llm.messages import DEFAULT_OUTPUT_TOKENS
from apps.llm.models import Api, ListedModel
from apps.llm.reshaping import Omission
from apps.llm.server_facts import MIN_CONTEXT_TOKENS, OLLAMA, ask_server
from apps.runs.writer import RunWriter
from apps.sealing import keys
from apps.worker.harnesses.budget import Budget
from apps.worker.harnesses.outcomes import is_last_request
from apps.worker.host.lease import Lease

DEFAULT_CONTEXT_TOKENS = 128_000
FULL_SHARE = 0.8  # a request that takes more of the context than this is compacted first
BRIMMING_SHARE = 0.97  # past this, a server that never refuses has dropped something, or stopped the reply
MIN_OUTPUT_TOKENS = 256
# Sandgate sets no limit this low. So a reply that is cut off this early, after a long request, has run out of context.
SHORT_REPLY_TOKENS = 1000
LONG_REQUEST_TOKENS = 4000
FINAL_SCHEMA = "When the work is done, and not before, answer with only a JSON value that has this JSON Schema: "
DROPPED = (
    "The model's server dropped a part of the conversation without saying so, since its context is too small for it. "
    "Its reply was not used."
)
LEFT_OUT = {
    Omission.PICTURE: "Sandgate left out a picture that the model's server can't take, and told the model so.",
    Omission.REASONING: "Sandgate left out the model's earlier reasoning, which its server refused.",
    Omission.SHAPE: "Sandgate now sends the earlier tool calls as plain text, since the model's server refused them.",
    Omission.TEXT: "Sandgate left out a message or a result that the model's server refused, and told the model so.",
}


class RunModel:
    """`reply` and `prepare` wait for the server, so call them outside any transaction. `remember` then stores."""

    def __init__(self, lease: Lease, budget: Budget) -> None:
        run = lease.run
        self._lease = lease
        self._budget = budget
        self.name = run.agent.model  # a change applies from the next turn or wait
        self.endpoint = endpoint_for_model(run.project_id, self.name)
        if self.endpoint is None and not self.is_playbook:
            raise ModelError("invalid_request", why_no_endpoint(run.project_id, self.name))
        self._listed = listed_model(run.project_id, self.name) if self.endpoint else None
        self._remote = AdaptingModel.at(self.endpoint) if self.endpoint else None
        self._memory = ModelMemory.model_validate(run.model_memory)
        if self._remote:
            self._memory = self._memory.about(self._subject(), self._remote.adaptation)
        self._notices: list[str] = []

    @property
    def is_playbook(self) -> bool:
        return self.name == playbook.NAME

    def _subject(self) -> str:
        assert self.endpoint is not None
        tested_at = self._listed.listed_at if self._listed else ""
        return hashlib.sha256(f"{self.endpoint.origin_of(self.name)} {tested_at}".encode()).hexdigest()[:16]

    # Once in each turn

    @property
    def is_prepared(self) -> bool:
        return self.is_playbook or self._memory.prepared_turn_id == self._lease.run.active_turn_id

    def prepare(self, least_context_tokens: int) -> None:
        """Ask a team's own server for its context's size, which can change at each of its restarts."""
        assert self.endpoint is not None
        memory = self._memory
        if not self.endpoint.hosted_by:
            facts = ask_server(self.endpoint, self.name, self._lease.check)
            if facts != memory.server:
                memory.server = facts
                memory.overflowed_at = None
            self._keep_size(facts.context_tokens)
        if why := memory.server.why_too_small(least_context_tokens):
            raise ModelError("invalid_request", f"The model {self.name} at {self.endpoint.address} can't run. {why}")
        memory.prepared_turn_id = self._lease.run.active_turn_id

    # The context

    @property
    def known_context_tokens(self) -> int | None:
        """The smallest of what the server says, what an overflow has shown, and what an admin has entered."""
        listed = self._listed.context_tokens if self._listed else None
        stated = self._memory.server.context_tokens or listed
        return min(filter(None, [stated, self._memory.overflowed_at, self._budget.context_tokens]), default=None)

    @property
    def context_tokens(self) -> int:
        return self.known_context_tokens or DEFAULT_CONTEXT_TOKENS

    def estimated_tokens(self, request: Request) -> int:
        """Go by what the server reported last. Some report no usage, or too little, so the length sets a floor."""
        history = self.as_sent(request.history)
        added = self._added_since_measured(request)
        if added is None or self._memory.measured is None:
            return sizes.fixed_tokens_of(request) + sizes.tokens_of(history)
        return max(self._memory.measured.input_tokens + sizes.tokens_of(added), sizes.least_tokens_of(history))

    def is_nearly_full(self, request: Request) -> bool:
        return self.estimated_tokens(request) > self.context_tokens * FULL_SHARE

    def as_sent(self, history: Sequence[Entry]) -> list[Entry]:
        return reshaping.with_omissions(history, self._memory.adaptation.omissions)

    def _added_since_measured(self, request: Request) -> list[Entry] | None:
        """Return the entries by which the request is longer than the measured one, or None if it differs otherwise."""
        measured = self._memory.measured
        if measured is None or measured.fixed_tokens != sizes.fixed_tokens_of(request):
            return None
        earlier = request.history[: measured.entry_count]
        if len(earlier) != measured.entry_count or earlier[-1].key != measured.last_key:
            return None
        return self.as_sent(request.history[measured.entry_count :])

    def _keep_size(self, context_tokens: int | None) -> None:
        """Keep what the server has said with the listed model, for the project's other runs and its pages."""
        if context_tokens and self._listed and self._listed.context_tokens != context_tokens:
            self._listed.context_tokens = context_tokens
            ListedModel.objects.filter(id=self._listed.id).update(context_tokens=context_tokens)

    # Asking

    @property
    def takes_freeform(self) -> bool:
        if self.endpoint is None or self.endpoint.api != Api.RESPONSES:
            return False
        if self._listed and self._listed.takes_freeform is not None:
            return self._listed.takes_freeform
        return bool(self.endpoint.hosted_by and self.endpoint.hosted_by.takes_freeform)

    def reply(self, request: Request, watcher: Watcher) -> Reply:
        """Ask the model. A reply to a request that didn't fit its context ends with `Ending.CONTEXT_FULL`."""
        remote = self._remote
        if remote is None:
            return playbook.Playbook().reply(request, watcher)
        memory = self._memory
        before = memory.adaptation
        remote.adaptation = before
        remote.suspects = memory.suspects
        remote.results_are_only_text |= bool(memory.server.program)
        if memory.server.sees_pictures is False:
            remote.adaptation = before.omitting(reshaping.picture_keys(request.history), Omission.PICTURE)
        fitted = self._fitted_to_server(request)
        reply = remote.reply(fitted, watcher)
        memory.adaptation = remote.adaptation
        memory.suspects = []
        if memory.adaptation != before:
            memory.measured = None
            self._notices += _describe_omissions(before, memory.adaptation, remote.causes)
        if self._has_dropped_input(request, reply):
            self._notices.append(DROPPED)
            return replace(reply, ending=Ending.CONTEXT_FULL)
        if self._has_filled_context(reply):
            return replace(reply, ending=Ending.CONTEXT_FULL)
        if reply.ending is Ending.WHOLE and 0 < fitted.max_output_tokens <= reply.usage.output_tokens:
            return replace(reply, ending=Ending.LENGTH, reason="max_output_tokens")
        return reply

    def _fitted_to_server(self, request: Request) -> Request:
        assert self.endpoint is not None
        cache_key = keys.load(self._lease.run.id).digest(b"prompt cache")
        request = replace(request, cache_key=cache_key, max_output_tokens=self._output_limit_for(request))
        schema = request.agent.output_schema
        # These servers hold the reply to a schema from its first token, so that the model can't call a tool.
        constrains_at_once = self.endpoint.api == Api.CHAT or bool(self._memory.server.program)
        if not schema or not request.has_tools or not constrains_at_once:
            return request
        instructions = f"{request.instructions}\n\n{FINAL_SCHEMA}{json.dumps(schema)}".strip()
        request = replace(request, instructions=instructions)
        if is_last_request(request):
            return request.without_tools()
        return replace(request, agent=request.agent.model_copy(update={"output_schema": None}))

    def _output_limit_for(self, request: Request) -> int:
        """Messages needs a limit. So does Responses on a team's own server, which calls a reply whole at any limit."""
        assert self.endpoint is not None
        is_own_responses = self.endpoint.api == Api.RESPONSES and self._memory.server.program
        if self.endpoint.api != Api.MESSAGES and not is_own_responses:
            return 0
        room_tokens = int((self.context_tokens - self.estimated_tokens(request)) * FULL_SHARE)
        return min(max(room_tokens, MIN_OUTPUT_TOKENS), DEFAULT_OUTPUT_TOKENS)

    def _has_dropped_input(self, request: Request, reply: Reply) -> bool:
        """Ollama, also behind a gateway, drops the oldest messages of a request that is too long, and answers 200."""
        server = self._memory.server
        reported = reply.usage.input_tokens
        if server.program == OLLAMA and server.context_tokens:
            if reported >= server.context_tokens * BRIMMING_SHARE:
                return True
            if self.estimated_tokens(request) < server.context_tokens / 2:
                return False
        elif server.program or server.context_tokens or (self.endpoint and self.endpoint.hosted_by):
            return False
        added = self._added_since_measured(request)
        if not added or self._memory.measured is None or is_last_request(request):
            return False
        # Servers forget the earlier reasoning at each new message, which rightly makes the input smaller.
        has_reasoning = any(map(reshaping.is_reasoning, request.history))
        if has_reasoning and any(isinstance(entry, UserMessage) for entry in added):
            return False
        return 0 < reported < self._memory.measured.input_tokens

    def _has_filled_context(self, reply: Reply) -> bool:
        usage = reply.usage
        known = self.known_context_tokens
        if known is None:
            is_early = usage.input_tokens >= LONG_REQUEST_TOKENS and usage.output_tokens < SHORT_REPLY_TOKENS
            return reply.ending is Ending.LENGTH and is_early
        if reply.ending is Ending.LENGTH:
            return usage.input_tokens + usage.output_tokens >= known * BRIMMING_SHARE
        server = self._memory.server
        # Ollama goes on writing in a full context, and forgets the request's start to make room.
        if server.program and server.context_tokens:
            return usage.input_tokens + usage.output_tokens >= server.context_tokens
        return False

    # Storing what was learned

    def remember(self, writer: RunWriter) -> None:
        if self.is_playbook:
            return
        writer.run.model_memory = self._memory.model_dump(mode="json", exclude_defaults=True)
        writer.run.context_tokens = self.known_context_tokens
        for notice in self._notices:
            writer.add_notice(notice)
        self._notices = []

    def remember_reply(self, writer: RunWriter, request: Request, reply: Reply) -> None:
        usage = reply.usage
        if self.is_playbook or reply.ending is Ending.CONTEXT_FULL:
            self.remember(writer)
            return
        input_tokens = usage.input_tokens or self.estimated_tokens(request)
        writer.run.context_used_tokens = input_tokens + usage.output_tokens
        self._memory.measured = None
        if usage.input_tokens and request.history and not is_last_request(request):
            self._memory.measured = Measurement(
                input_tokens=usage.input_tokens,
                fixed_tokens=sizes.fixed_tokens_of(request),
                entry_count=len(request.history),
                last_key=request.history[-1].key,
            )
        self.remember(writer)

    def remember_error(self, writer: RunWriter, request: Request, error: ModelError) -> None:
        memory = self._memory
        unanswered = unanswered_keys(request.history)
        if error.remedy is Remedy.COMPACT:
            self._remember_overflow(request, error)
        elif error.remedy is Remedy.BLOCK:
            # Our own notes are unlikely to be the cause, so they go only when they are blocked a second time.
            notes = {entry.key for entry in request.history if isinstance(entry, Note | Preamble)}
            blocked = [key for key in unanswered if key not in notes or key in memory.suspects]
            memory.adaptation = memory.adaptation.omitting(blocked, Omission.BLOCKED)
            memory.measured = None
        if error.remedy is Remedy.BLOCK or error.refused is not Refused.NOTHING:
            memory.suspects = unanswered
        if error.is_for_safety and self.endpoint:
            details = {"address": self.endpoint.address, "code": error.code, "cause": error.message}
            writer.tolerate_audit_failure()
            writer.audit("model.blocked", actor=SYSTEM, subject_id=writer.run.active_turn_id, **details)
        self.remember(writer)

    def _remember_overflow(self, request: Request, error: ModelError) -> None:
        if error.stated_tokens:
            self._memory.overflowed_at = error.stated_tokens
            self._keep_size(error.stated_tokens)
            return
        estimated_tokens = self.estimated_tokens(request)
        if not self._memory.server.context_tokens and MIN_CONTEXT_TOKENS <= estimated_tokens < self.context_tokens:
            self._memory.overflowed_at = estimated_tokens


def _describe_omissions(before: Adaptation, after: Adaptation, causes: list[str]) -> list[str]:
    kinds = {omission for key, omission in after.omissions.items() if before.omissions.get(key) != omission}
    sentences = [words for omission, words in LEFT_OUT.items() if omission in kinds]
    return [" ".join([*sentences, *causes])] if sentences else []
