"""The answer to "Where did it go?". It is worked out on each reading and never stored, so it goes with an erasure."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Literal


class Certainty(StrEnum):
    SEEN = "seen"
    POSSIBLE = "possible"

    @classmethod
    def of(cls, is_seen: bool) -> "Certainty":
        return cls.SEEN if is_seen else cls.POSSIBLE


class PlaceKind(StrEnum):
    PERSON = "person"
    UPLOAD = "upload"
    TEMPLATE = "template"
    SAVED_AGENT = "saved_agent"
    REPOSITORY = "repository"
    FOLDER = "folder"
    RUN = "run"
    COMMAND = "command"
    UNKNOWN = "unknown"
    MODEL_PROVIDER = "model_provider"
    HOST = "host"
    REGISTRY = "registry"
    MCP_SERVER = "mcp_server"
    FORGE = "forge"
    PROGRAM = "program"
    MACHINE = "machine"
    DOWNLOAD = "download"


# For each kind: what one is called, and what several are
KIND_WORDS = {
    PlaceKind.PERSON: ("Person", "people"),
    PlaceKind.UPLOAD: ("Upload", "uploads"),
    PlaceKind.TEMPLATE: ("Template", "templates"),
    PlaceKind.SAVED_AGENT: ("Saved agent", "saved agents"),
    PlaceKind.REPOSITORY: ("Cloned repository", "cloned repositories"),
    PlaceKind.FOLDER: ("Folder of the server", "folders of the server"),
    PlaceKind.RUN: ("Forked run", "forked runs"),
    PlaceKind.COMMAND: ("Tool", "tools"),
    PlaceKind.UNKNOWN: ("Not known", "unknown places"),
    PlaceKind.MODEL_PROVIDER: ("Model provider", "model providers"),
    PlaceKind.HOST: ("Host", "hosts"),
    PlaceKind.REGISTRY: ("Hosts", "registries"),
    PlaceKind.MCP_SERVER: ("MCP server", "MCP servers"),
    PlaceKind.FORGE: ("Forge", "forges"),
    PlaceKind.PROGRAM: ("Program", "programs"),
    PlaceKind.MACHINE: ("Other machine", "other machines"),
    PlaceKind.DOWNLOAD: ("Downloaded by", "people who downloaded"),
}
# How a sentence names a place, if its name alone doesn't say what it is
NAMED_AS = {
    PlaceKind.REPOSITORY: "the repository {}",
    PlaceKind.FOLDER: "the server's folder {}",
    PlaceKind.RUN: "the run “{}”",
    PlaceKind.MODEL_PROVIDER: "the model provider {}",
    PlaceKind.HOST: "the host {}",
    PlaceKind.MCP_SERVER: "the MCP server {}",
    PlaceKind.FORGE: "the forge {}",
    PlaceKind.DOWNLOAD: "{}, in a download",
}


@dataclass(frozen=True, order=True)
class Place:
    kind: PlaceKind
    name: str

    @property
    def kind_in_words(self) -> str:
        return KIND_WORDS[self.kind][0]


@dataclass
class Passage:
    """The data coming into a holder from a place, or going out to one. Repeats are counted in one passage."""

    direction: Literal["in", "out"]
    holder_id: str
    place: Place
    certainty: Certainty
    what: str
    first_at: datetime
    last_at: datetime
    count: int = 1

    @property
    def is_seen(self) -> bool:
        return self.certainty is Certainty.SEEN

    @property
    def headline(self) -> str:
        place = self.place
        if place.kind is PlaceKind.UNKNOWN:
            return place.name
        if self.direction == "in":
            verb = "Came from" if self.is_seen else "May have come from"
        else:
            verb = "Went to" if self.is_seen else "May have gone to"
        if place.kind in NAMED_AS:
            return f"{verb} {NAMED_AS[place.kind].format(place.name)}"
        name = re.sub(r"^(The|A) ", lambda article: article[0].lower(), place.name)
        return f"{verb} {name}"


@dataclass
class Holding:
    """A run, an upload or anything else that has hits."""

    id: str
    noun: str
    title: str
    owner: str
    url: str
    since: datetime | None  # the earliest that its agent can have had the data. None if no agent can have
    stores: list[str]
    files: list[str]


@dataclass
class Flow:
    holders: list[Holding] = field(default_factory=list)
    timeline: list[Passage] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    erasure_ids: list[str] = field(default_factory=list)  # of those that took away some of the answer
    unsearched_count: int = 0  # of the places that the trace could not search
