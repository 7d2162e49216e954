"""What a run has learned about its model's server. It is stored unsealed, so it holds none of the run's content."""

from pydantic import BaseModel

from apps.llm.adapting import Adaptation
from apps.llm.reshaping import Omission
from apps.llm.server_facts import ServerFacts


class Measurement(BaseModel):
    """The size that the server reported for the latest request."""

    input_tokens: int
    fixed_tokens: int  # our estimate for its instructions and tools, by which a change to them shows
    entry_count: int
    last_key: str


class ModelMemory(BaseModel):
    """A change to this shape must still open older values."""

    subject: str = ""  # a digest of the endpoint, the model and the time of its test
    prepared_turn_id: str = ""
    server: ServerFacts = ServerFacts()
    adaptation: Adaptation = Adaptation()
    overflowed_at: int | None = None  # the context's size, as an overflow named it
    guessed_tokens: int | None = None  # our estimate of a request that overflowed, if the server named no size
    suspects: list[str] = []  # the keys of what was new in the last request, if that was refused
    blocks_in_a_row: int = 0
    measured: Measurement | None = None

    def about(self, subject: str, adaptation: Adaptation) -> "ModelMemory":
        """Return this memory if it is about the subject, or else a new one. What was blocked stays left out."""
        if subject == self.subject:
            return self
        blocked = [key for key, omission in self.adaptation.omissions.items() if omission is Omission.BLOCKED]
        return ModelMemory(subject=subject, adaptation=adaptation.omitting(blocked, Omission.BLOCKED))
