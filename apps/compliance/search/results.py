"""What a search yields. Hits are stored, so a change must still open older ones."""

from enum import StrEnum

from pydantic import BaseModel


class MatchKind(StrEnum):
    EXACT = "exact"
    SPELLING = "spelling"
    INSIDE_WORD = "inside_word"


class RowPart(StrEnum):
    """The parts of a run's rows that go to different places."""

    AGENT = "agent"  # of a run: all of its agent's settings
    INSTRUCTIONS = "instructions"  # of a run: the settings that each model request carries
    ENVIRONMENT = "environment"  # of a run
    ARGUMENTS = "arguments"  # of a call
    OUTPUT = "output"  # of a call, as it can be downloaded
    RESULT = "result"  # of a call, as the model was told it
    REVIEWED = "reviewed"  # what auto-review is shown
    SENT = "sent"  # what a host gets of a connection, a request, a push or a pull request


class Found(BaseModel):
    where: str  # such as "page 2 of /workspace/letter.pdf"
    path: str = ""  # of the outermost file that it is in, if it is in a file
    before: str = ""
    match: str = ""
    after: str = ""
    form: str = ""  # how it was encoded, if it was
    kind: MatchKind = MatchKind.EXACT
    spelling: str = ""  # how it differs from the value, such as "without accents"
    value_index: int | None = None  # which of the trace's values it is
    row_id: str = ""  # of the item, call, snapshot or other row of a run that it is in
    parts: list[RowPart] = []  # those of that row which hold the value


class Gap(BaseModel):
    """Something that could not be searched, or not fully."""

    where: str
    why: str
    path: str = ""  # as in `Found`
    version: str = ""  # it changes when that file's content does


class Progress(BaseModel):
    searched_bytes: int


Result = Found | Gap | Progress
WORKING = Progress(searched_bytes=0)  # a sign of life from a search that has nothing else to say
