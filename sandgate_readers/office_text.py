"""Reading the paragraphs of Word, Excel and PowerPoint files, whose text is cut into runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sandgate_readers.markup import Attributes, Walker, attribute, local_name
from sandgate_readers.parts import File, Part

PARAGRAPHS = {"p", "si", "is", "text"}
CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
INSERTIONS = {"ins", "moveTo"}
DELETIONS = {"del", "moveFrom"}
PRONUNCIATIONS = {"rPh", "rt"}
POSITIONS = {"posOffset", "Anchor", "colOff", "rowOff"}
COMMENTS = {"comment", "threadedComment"}
ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")


@dataclass
class Paragraph:
    outer_place: str
    now: list[str] = field(default_factory=list)
    before_changes: list[str] = field(default_factory=list)
    field_codes: list[str] = field(default_factory=list)


class TextWalker(Walker):
    def __init__(self, place: str) -> None:
        """The body of a document has no `place`, and its paragraphs are counted."""
        super().__init__(place)
        self._part_place = place
        self._count = 0
        self._paragraphs: list[Paragraph] = []  # a text box has paragraphs inside a paragraph
        self._marks: list[str] = []  # the open insertions, deletions and pronunciations

    def enter(self, name: str, attributes: Attributes) -> None:
        if name in PARAGRAPHS:
            self._paragraphs.append(Paragraph(self.place))
            if len(self._paragraphs) == 2:
                self.place = f"a text box in {self.place}"
            elif name == "p" and not self.place:
                self._count += 1
                self.place = f"paragraph {self._count}"
        elif name in CHARACTERS and self._paragraphs:
            self._add_to_paragraph(CHARACTERS[name])
        elif name in INSERTIONS or name in DELETIONS or name in PRONUNCIATIONS:
            self._marks.append(name)
        elif name in COMMENTS and (cell := attribute(attributes, "ref")):
            self.place = f"the comment on cell {cell} of {self._part_place.removeprefix('a comment in ')}"
        elif name == "fldChar" and self._paragraphs:
            self._paragraphs[-1].field_codes.append(" ")
        if attributes:
            self.hold_attributes(name, attributes)

    def leave(self, name: str) -> None:
        if name in PARAGRAPHS:
            paragraph = self._paragraphs.pop()
            self.take_paragraph(name, _unescaped("".join(paragraph.now)))
            if paragraph.before_changes != paragraph.now:
                self.hold("".join(paragraph.before_changes), f"a tracked change in {self.place}")
            if paragraph.field_codes:
                self.hold("".join(paragraph.field_codes))
            self.place = paragraph.outer_place
        elif name in INSERTIONS or name in DELETIONS or name in PRONUNCIATIONS:
            self._marks.pop()

    def take_paragraph(self, name: str, text: str) -> None:
        self.add(text)

    def take_text(self, tag: str, text: str) -> None:
        name = local_name(tag)
        if self._paragraphs and name in ("t", "delText"):
            self._add_to_paragraph(text)
        elif self._paragraphs and name in ("instrText", "delInstrText"):
            self._paragraphs[-1].field_codes.append(text)
        elif name not in POSITIONS:
            super().take_text(tag, text)

    def _add_to_paragraph(self, text: str) -> None:
        paragraph = self._paragraphs[-1]
        mark = self._marks[-1] if self._marks else ""
        if mark in PRONUNCIATIONS:
            self.hold(text)
            return
        if mark not in DELETIONS:
            paragraph.now.append(text)
        if mark not in INSERTIONS:
            paragraph.before_changes.append(text)


def read(file: File) -> Iterator[Part]:
    """Read a document that Office saved as one XML file."""
    return TextWalker("").read(file.chunks())


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    halves = ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", errors="replace")
