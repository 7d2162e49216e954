"""A run's model, as both harnesses ask it: within its context, and without what its server has refused."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import replace

from django.db import connection

from apps.audit.log import SYSTEM
from apps.llm import playbook, reshaping, sizes
from apps.llm.adapting import Adaptation, AdaptingModel, unanswered
from apps.llm.blocking import blocked_keys
from apps.llm.context import FULL_SHARE, Context
from apps.llm.conversation import Ending, Reply, Request, Watcher
from apps.llm.endpoints import endpoint_for_model, endpoint_of, listed_model, why_no_endpoint
from apps.llm.errors import CONTEXT_EXCEEDED, ModelError, Refused, Remedy
from apps.llm.memory import Measurement, ModelMemory
from apps.llm.messages import DEFAULT_OUTPUT_TOKENS
from apps.llm.models import Api, ListedModel
from apps.llm.reshaping import Omission
from apps.llm.server_facts import MIN_CONTEXT_TOKENS, ServerFacts, ask_server
from apps.runs.writer import RunWriter
from apps.sealing import keys
from apps.worker.harnesses.budget import Budget
from apps.worker.harnesses.outcomes import is_last_request
from apps.worker.host.lease import Lease

MIN_OUTPUT_TOKENS = 256
LOOK_UP_SECONDS = 0.5  # steps that come faster than this don't each pay for a query
DROPPED = (
    "The model's server dropped a part of the conversation without saying so, since its context is too small for it. "
    "Its reply was not used."
)
LEFT_OUT = {
    Omission.PICTURE: "Sandgate left out a picture that the model's server can't take, and told the model so.",
    Omission.REASONING: "Sandgate left out the model's earlier reasoning, to get the request past its server.",
    Omission.SHAPE: "Sandgate now sends the earlier tool calls as plain text, since the model's server refused them.",
    Omission.TEXT: "Sandgate left out a message or a result that the model's server refused, and told the model so.",
}
NOTICED_FEATURES = ("reasoning", "reasoning_effort", "effort", "thinking", "verbosity")  # these change how it answers


class RunModel:
    """`reply` and `prepare` wait for the server, so call them outside any transaction. `remember` then stores."""

    def __init__(self, lease: Lease, budget: Budget) -> None:
        run = lease.run
        self._lease = lease
        self._budget = budget
        self.name = run.agent.model  # a change applies from the next turn or wait
        self._listed = None if self.is_playbook else listed_model(run.project_id, self.name)
        self.endpoint = None if self.is_playbook else endpoint_of(run.project_id, self._listed)
        if self.endpoint is None and not self.is_playbook:
            raise ModelError("invalid_request", why_no_endpoint(run.project_id, self.name))
        self._remote = AdaptingModel.at(self.endpoint) if self.endpoint else None
        self._memory = ModelMemory.model_validate(run.model_memory)
        if self._remote:
            self._memory = self._memory.about(self._subject(), self._remote.adaptation)
            self._remote.remote.after_wait = self._require_same_endpoint
        self._notices: list[str] = []
        self._looked_up_at = time.monotonic()

    @property
    def is_playbook(self) -> bool:
        return self.name == playbook.NAME

    def _subject(self) -> str:
        assert self.endpoint is not None
        tested_at = self._listed.listed_at if self._listed else ""
        return hashlib.sha256(f"{self.endpoint.origin_of(self.name)} {tested_at}".encode()).hexdigest()[:16]

    def has_other_endpoint_now(self) -> bool:
        """Return whether an admin has changed or disconnected the endpoint since this task began."""
        if self.is_playbook or time.monotonic() - self._looked_up_at < LOOK_UP_SECONDS:
            return False
        if endpoint_for_model(self._lease.run.project_id, self.name) != self.endpoint:
            return True
        self._looked_up_at = time.monotonic()
        return False

    def _require_same_endpoint(self) -> None:
        has_changed = self.has_other_endpoint_now()
        connection.close()  # no connection to Postgres is held during a request
        if has_changed:
            raise ModelError("invalid_request", "The model's endpoint was changed while the request waited. Retry it.")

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
            has_missed_once = facts == ServerFacts() and not memory.server.why_too_small(least_context_tokens)
            if facts != memory.server and not has_missed_once:
                memory.server = facts
                memory.overflowed_at = None
                memory.guessed_tokens = None
            self._keep_size(facts.context_tokens)
        if why := memory.server.why_too_small(least_context_tokens):
            raise ModelError("invalid_request", f"The model {self.name} at {self.endpoint.address} can't run. {why}")
        memory.prepared_turn_id = self._lease.run.active_turn_id

    @property
    def context(self) -> Context:
        listed_tokens = self._listed.context_tokens if self._listed else None
        return Context(self._memory, listed_tokens, entered_tokens=self._budget.context_tokens)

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
        remote = self._remote_for(request)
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
        if memory.adaptation != before:
            memory.measured = None
            self._notices += _describe_omissions(before, memory.adaptation, remote.causes)
        if self._has_dropped_input(request, reply):
            self._notices.append(DROPPED)
            return replace(reply, ending=Ending.CONTEXT_FULL)
        if self.context.was_filled_by(reply):
            return replace(reply, ending=Ending.CONTEXT_FULL)
        if self.context.may_have_been_filled_by(reply):
            return replace(reply, ending=Ending.LENGTH_OR_CONTEXT)
        if reply.ending is Ending.WHOLE and 0 < fitted.max_output_tokens <= reply.usage.output_tokens:
            return replace(reply, ending=Ending.LENGTH, reason="max_output_tokens")
        return reply

    def _remote_for(self, request: Request) -> AdaptingModel | None:
        """llama.cpp and Ollama keep to a schema on Chat Completions, and mostly ignore it on their other protocols."""
        endpoint = self.endpoint
        if endpoint and endpoint.api != Api.CHAT and self._memory.server.program and is_last_request(request):
            return AdaptingModel.at(replace(endpoint, api=Api.CHAT, base_url=f"{endpoint.root_url}/v1"))
        return self._remote

    def _fitted_to_server(self, request: Request) -> Request:
        assert self.endpoint is not None
        cache_key = keys.load(self._lease.run.id).digest(b"prompt cache")
        request = replace(request, cache_key=cache_key, max_output_tokens=self._output_limit_for(request))
        schema = request.agent.output_schema
        # These servers hold the reply to a schema from its first token, so that the model can't call a tool.
        constrains_at_once = self.endpoint.api == Api.CHAT or bool(self._memory.server.program)
        if not schema or not request.has_tools or not constrains_at_once:
            return request
        request = replace(request, instructions=request.instructions_with_schema)
        if is_last_request(request):
            return request.without_tools()
        return replace(request, agent=request.agent.model_copy(update={"output_schema": None}))

    def _output_limit_for(self, request: Request) -> int:
        """Messages needs a limit. So does Responses on a team's own server, which calls a reply whole at any limit."""
        assert self.endpoint is not None
        is_own_responses = self.endpoint.api == Api.RESPONSES and self._memory.server.program
        if self.endpoint.api != Api.MESSAGES and not is_own_responses:
            return 0
        if not self.context.known_tokens:  # a guess that is too low would cut the reply off for nothing
            return DEFAULT_OUTPUT_TOKENS
        room_tokens = int((self.context.tokens - self.context.estimate(request)) * FULL_SHARE)
        return min(max(room_tokens, MIN_OUTPUT_TOKENS), DEFAULT_OUTPUT_TOKENS)

    def _has_dropped_input(self, request: Request, reply: Reply) -> bool:
        """A hosted provider never does, and a request without its tools is rightly smaller."""
        is_hosted = self.endpoint is not None and self.endpoint.hosted_by is not None
        return not is_hosted and not is_last_request(request) and self.context.has_dropped_input(request, reply)

    # Storing what was learned

    def remember(self, writer: RunWriter) -> None:
        if self.is_playbook:
            return
        writer.run.model_memory = self._memory.model_dump(mode="json", exclude_defaults=True)
        writer.run.context_tokens = self.context.known_tokens
        for notice in self._notices:
            writer.add_notice(notice)
        self._notices = []

    def remember_reply(self, writer: RunWriter, request: Request, reply: Reply) -> None:
        usage = reply.usage
        if self.is_playbook or reply.ending is Ending.CONTEXT_FULL:
            self.remember(writer)
            return
        self._memory.suspects = []
        if reply.ending is not Ending.REFUSED:
            self._memory.blocks_in_a_row = 0
        input_tokens = usage.input_tokens or self.context.estimate(request)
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

    def remember_error(self, writer: RunWriter, request: Request, error: ModelError, *, in_summary: bool) -> None:
        memory = self._memory
        if error.code == CONTEXT_EXCEEDED:
            self._remember_overflow(request, error)
        elif error.remedy is Remedy.BLOCK:
            blocked = blocked_keys(request.history, is_cause_older=in_summary or memory.blocks_in_a_row > 0)
            memory.adaptation = memory.adaptation.omitting(blocked, Omission.BLOCKED)
            memory.blocks_in_a_row += 1
            memory.measured = None
        if error.refused is not Refused.NOTHING:
            memory.suspects = [entry.key for entry in unanswered(request.history)]
        if error.is_for_safety and self.endpoint:
            details = {"address": self.endpoint.address, "code": error.code, "cause": error.message}
            writer.tolerate_audit_failure()
            writer.audit("model.blocked", actor=SYSTEM, subject_id=writer.run.active_turn_id, **details)
        self.remember(writer)

    def leave_out_as_too_long(self, keys: Iterable[str]) -> None:
        self._memory.adaptation = self._memory.adaptation.omitting(keys, Omission.TOO_LONG)
        self._memory.measured = None

    def _remember_overflow(self, request: Request, error: ModelError) -> None:
        if error.stated_tokens:
            self._memory.overflowed_at = error.stated_tokens
            self._keep_size(error.stated_tokens)
            return
        estimated_tokens = self.context.estimate(request)
        if not self._memory.server.context_tokens and MIN_CONTEXT_TOKENS <= estimated_tokens < self.context.tokens:
            self._memory.guessed_tokens = estimated_tokens


def _describe_omissions(before: Adaptation, after: Adaptation, causes: list[str]) -> list[str]:
    kinds = {omission for key, omission in after.omissions.items() if before.omissions.get(key) != omission}
    sentences = [words for omission, words in LEFT_OUT.items() if omission in kinds]
    for feature in NOTICED_FEATURES:
        if feature in after.without and feature not in before.without:
            sentences.append(f"Sandgate no longer sends the setting '{feature}', which the model's server refused.")
    return [" ".join([*sentences, *causes])] if sentences else []
