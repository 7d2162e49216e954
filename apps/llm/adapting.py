"""Getting a request past a server that refuses a part of it.

A server seldom says which part. So each refusal gets a list of **guesses**, each of which is a change to the request.
They are tried in turn, and only one that the server then accepts is kept. A wrong guess loses nothing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from pydantic import BaseModel

from apps.llm import reshaping
from apps.llm.conversation import Call, CallResult, Entry, Reply, Request, Summary, Text, UserMessage, Watcher
from apps.llm.endpoints import Endpoint
from apps.llm.errors import ModelError, Refused, Remedy
from apps.llm.models import Api
from apps.llm.remote import RemoteModel
from apps.llm.reshaping import Omission

MAX_REFUSALS = 16  # of one request, with all its guesses
MAX_SINGLE_PICTURES = 4
UNKNOWN_FIELD = re.compile(r"(unknown|unrecognized|unsupported|extra) (field|param|input|argument|request arg)", re.I)


class Adaptation(BaseModel, frozen=True):
    """How a run's requests differ from what Sandgate would send. It is stored, and holds none of the run's content."""

    without: tuple[str, ...] = ()  # optional features
    alternates_roles: bool = False
    has_short_call_ids: bool = False
    max_output_tokens: int = 0
    omissions: dict[str, Omission] = {}  # by the key of an entry or a picture

    def omitting(self, keys: Iterable[str], omission: Omission) -> "Adaptation":
        """What is already replaced by a placeholder stays so."""
        is_final = omission is Omission.BLOCKED
        added = {key: omission for key in keys if is_final or self.omissions.get(key) not in reshaping.PLACEHOLDERS}
        return self.model_copy(update={"omissions": self.omissions | added})

    def lacking(self, *features: str) -> "Adaptation":
        return self.model_copy(update={"without": (*self.without, *features)})


@dataclass
class AdaptingModel:
    """A model whose `adaptation` grows as its server refuses things."""

    remote: RemoteModel
    adaptation: Adaptation = field(default_factory=Adaptation)
    results_are_only_text: bool = False
    suspects: Sequence[str] = ()  # the keys of what was new in a request that an earlier turn failed over
    causes: list[str] = field(default_factory=list)  # the refusals that the latest reply was got past

    @classmethod
    def at(cls, endpoint: Endpoint, *, may_wait: bool = True) -> "AdaptingModel":
        """Begin with what is known of the endpoint's provider and protocol."""
        without = endpoint.hosted_by.without if endpoint.hosted_by else ()
        remote = RemoteModel(endpoint, may_wait=may_wait)
        return cls(remote, Adaptation(without=without), results_are_only_text=endpoint.api == Api.CHAT)

    def reply(self, request: Request, watcher: Watcher) -> Reply:
        self.causes = []
        tried = self.adaptation
        errors: list[ModelError] = []
        guesses: Iterator[Adaptation] = iter(())
        for _ in range(MAX_REFUSALS):
            shaped = self._shaped(request, tried)
            try:
                reply = self.remote.reply(shaped, watcher)
            except ModelError as error:
                if error.refused is Refused.NOTHING:
                    raise
                # Another complaint means that the last guess has mended the one before it.
                if not errors or _gist(error) != _gist(errors[-1]):
                    errors.append(error)
                    guesses = self._guesses(request, tried, error)
                guess = next((each for each in guesses if self._shaped(request, each) != shaped), None)
                if guess is None:
                    raise
                tried = guess
            else:
                self.adaptation = tried
                self.causes = [error.message for error in errors]
                return reply
        raise errors[-1]

    def _shaped(self, request: Request, adaptation: Adaptation) -> Request:
        history = reshaping.with_omissions(request.history, adaptation.omissions)
        if self.results_are_only_text:
            history = list(reshaping.with_pictures_after_results(history))
        if adaptation.has_short_call_ids:
            history = list(reshaping.with_short_call_ids(history))
        if adaptation.alternates_roles:
            history = reshaping.with_alternating_roles(history)
        limits = filter(None, [request.max_output_tokens, adaptation.max_output_tokens])
        without = request.without | set(adaptation.without)
        return replace(request, history=history, without=without, max_output_tokens=min(limits, default=0))

    def _guesses(self, request: Request, base: Adaptation, error: ModelError) -> Iterator[Adaptation]:
        """Yield the changes that may mend the error, with those that lose the least first."""
        history = request.history
        pictures = [key for key in reshaping.picture_keys(history) if key not in base.omissions]
        reasoning = [entry.key for entry in history if reshaping.has_provider_data(entry)]
        calls_and_results = [entry.key for entry in history if isinstance(entry, Call | CallResult)]
        alternating = base.model_copy(update={"alternates_roles": True})

        if error.refused is Refused.OUTPUT_LIMIT:
            yield base.model_copy(update={"max_output_tokens": error.stated_tokens})
        if error.refused is Refused.ORDER_OF_ROLES:
            yield alternating
        if error.refused is Refused.CALL_IDS:
            yield base.model_copy(update={"has_short_call_ids": True})
        if error.refused is Refused.PICTURE:
            for key in pictures[::-1][:MAX_SINGLE_PICTURES]:  # it took the older ones before
                yield base.omitting([key], Omission.PICTURE)
        if error.refused is Refused.REASONING:
            yield base.omitting(reasoning, Omission.REASONING)
            if "include" in self.remote.optional_features(request):  # which asks for encrypted reasoning
                yield base.lacking("include")
            yield base.omitting(reasoning, Omission.REASONING).omitting(calls_and_results, Omission.SHAPE)
        if error.remedy is Remedy.LEAVE_OUT:
            yield from self._without_features(request, base, error)
        # An error that isn't plainly about the request could pass by itself, and then a guess would seem right.
        if error.remedy in (Remedy.LEAVE_OUT, Remedy.COMPACT):
            yield base.omitting(pictures, Omission.PICTURE)
        suspected = [entry for entry in history if entry.key in self.suspects]
        if not suspected or error.remedy is Remedy.COMPACT:
            return

        # The server has refused two turns in a row, so more is given up.
        plainest = alternating.omitting(pictures, Omission.PICTURE).omitting(reasoning, Omission.REASONING)
        if error.remedy is Remedy.LEAVE_OUT:
            yield alternating
            yield base.omitting(reasoning, Omission.REASONING)
        yield plainest.omitting(calls_and_results, Omission.SHAPE)
        yield base.omitting(_dispensable(suspected, history), Omission.TEXT)

    def _without_features(self, request: Request, base: Adaptation, error: ModelError) -> Iterator[Adaptation]:
        features = self.remote.optional_features(self._shaped(request, base))
        named = [name for name in features if re.search(rf"(?<![a-z_]){name}(?![a-z_])", error.message, re.I)]
        for count in range(1, len(named) + 1):
            yield base.lacking(*named[:count])
        if UNKNOWN_FIELD.search(error.message):
            yield base.lacking(*features)


def unanswered(history: Sequence[Entry]) -> list[Entry]:
    """Return what the model has not yet replied to: the results and messages after its latest output or summary."""
    entries: list[Entry] = []
    for entry in takewhile(lambda entry: not isinstance(entry, Text | Call), reversed(history)):
        if isinstance(entry, UserMessage | CallResult):
            entries.insert(0, entry)
        if isinstance(entry, Summary):
            break
    return entries


def _dispensable(suspected: Sequence[Entry], history: Sequence[Entry]) -> list[str]:
    """The user's latest message is never left out, or the model would have no task."""
    messages = [entry for entry in history if type(entry) is UserMessage]
    return [entry.key for entry in suspected if not messages or entry is not messages[-1]]


def _gist(error: ModelError) -> tuple[Refused, str]:
    """Return what makes two refusals the same. Their ids, sizes and positions differ from one attempt to the next."""
    if error.refused is Refused.UNKNOWN:
        return error.refused, re.sub(r"\S*\d\S*", "", error.message)
    return error.refused, ""
