"""How large a model's context is, how much of it a request takes, and whether a reply shows that it was too small."""

from collections.abc import Sequence
from dataclasses import dataclass

from apps.llm import reshaping, sizes
from apps.llm.conversation import Ending, Entry, Reply, Request, UserMessage
from apps.llm.memory import ModelMemory
from apps.llm.server_facts import OLLAMA

DEFAULT_CONTEXT_TOKENS = 128_000
FULL_SHARE = 0.8  # a request that takes more of the context than this is compacted first
BRIMMING_SHARE = 0.97  # past this, a server that never refuses has dropped something, or stopped the reply
# Sandgate sets no limit this low. So a reply that is cut off this early, after a long request, may be out of context.
SHORT_REPLY_TOKENS = 1000
LONG_REQUEST_TOKENS = 4000


@dataclass(frozen=True)
class Context:
    memory: ModelMemory
    listed_tokens: int | None  # what the server said at the model's test, or to another run
    entered_tokens: int | None  # by an admin

    @property
    def known_tokens(self) -> int | None:
        """The smallest of what the server says, what an overflow has named, and what an admin has entered."""
        stated = self.memory.server.context_tokens or self.listed_tokens
        return min(filter(None, [stated, self.memory.overflowed_at, self.entered_tokens]), default=None)

    @property
    def tokens(self) -> int:
        return min(filter(None, [self.known_tokens, self.memory.guessed_tokens]), default=DEFAULT_CONTEXT_TOKENS)

    def as_sent(self, history: Sequence[Entry]) -> list[Entry]:
        return reshaping.with_omissions(history, self.memory.adaptation.omissions)

    def estimate(self, request: Request) -> int:
        """Go by what the server reported last. Some report no usage, or too little, so the length sets a floor."""
        history = self.as_sent(request.history)
        added = self._added_since_measured(request)
        if added is None or self.memory.measured is None:
            return sizes.fixed_tokens_of(request) + sizes.tokens_of(history)
        return max(self.memory.measured.input_tokens + sizes.tokens_of(added), sizes.least_tokens_of(history))

    def is_nearly_filled_by(self, request: Request) -> bool:
        return self.estimate(request) > self.tokens * FULL_SHARE

    def has_dropped_input(self, request: Request, reply: Reply) -> bool:
        """Ollama, also behind a gateway, drops the oldest messages of a request that is too long, and answers 200."""
        server = self.memory.server
        reported = reply.usage.input_tokens
        if server.program == OLLAMA and server.context_tokens:
            if reported >= server.context_tokens * BRIMMING_SHARE:
                return True
            if self.estimate(request) < server.context_tokens / 2:
                return False
        elif server.program != OLLAMA and (server.program or server.context_tokens):  # the others refuse instead
            return False
        added = self._added_since_measured(request)
        if not added or self.memory.measured is None:
            return False
        # Servers forget the earlier reasoning at each new message, which rightly makes the input smaller.
        has_reasoning = any(map(reshaping.is_reasoning, request.history))
        if has_reasoning and any(isinstance(entry, UserMessage) for entry in added):
            return False
        return 0 < reported < self.memory.measured.input_tokens

    def was_filled_by(self, reply: Reply) -> bool:
        usage = reply.usage
        used_tokens = usage.input_tokens + usage.output_tokens
        if reply.ending is Ending.LENGTH and self.known_tokens:
            return used_tokens >= self.known_tokens * BRIMMING_SHARE
        # Ollama goes on writing in a full context, and forgets the request's start to make room.
        server = self.memory.server
        return bool(server.program and server.context_tokens and used_tokens >= server.context_tokens)

    def may_have_been_filled_by(self, reply: Reply) -> bool:
        is_early = reply.usage.input_tokens >= LONG_REQUEST_TOKENS and reply.usage.output_tokens < SHORT_REPLY_TOKENS
        return reply.ending is Ending.LENGTH and is_early and not self.known_tokens

    def _added_since_measured(self, request: Request) -> list[Entry] | None:
        """Return the entries by which the request is longer than the measured one, or None if it differs otherwise."""
        measured = self.memory.measured
        if measured is None or measured.fixed_tokens != sizes.fixed_tokens_of(request):
            return None
        earlier = request.history[: measured.entry_count]
        if len(earlier) != measured.entry_count or earlier[-1].key != measured.last_key:
            return None
        return self.as_sent(request.history[measured.entry_count :])
