"""What a search yields. Hits are stored, so a change must still open older ones."""

from pydantic import BaseModel


class Found(BaseModel):
    where: str
    before: str = ""
    match: str = ""
    after: str = ""
    form: str = ""  # how it was encoded, if it was


class Gap(BaseModel):
    """Something that could not be searched, or not fully."""

    where: str
    why: str


class Progress(BaseModel):
    searched_bytes: int


Result = Found | Gap | Progress
