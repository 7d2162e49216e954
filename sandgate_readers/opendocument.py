"""Reading OpenDocument files: zip archives, and the flat kind that is one XML file."""

import zipfile
from collections.abc import Iterator

from sandgate_readers import cells, members
from sandgate_readers.markup import LAYOUT_VALUE, Attributes, DataWalker, Walker, attribute, local_name, within
from sandgate_readers.parts import File, Part, Text, Unread
from sandgate_readers.reasons import ENCRYPTED

MANIFEST = "META-INF/manifest.xml"
MEMBER_PLACES = {
    "content.xml": "",
    "styles.xml": "the styles",
    "meta.xml": "the properties",
    "settings.xml": "the settings",
}
# These hold no words.
PASSED_OVER = ("mimetype", "layout-cache", "Fonts/")
TEXT_NAMESPACES = ("{urn:oasis:names:tc:opendocument:xmlns:text:", "{http://openoffice.org/2000/text}")
PARAGRAPHS = {"p", "h"}
CELLS = {"table-cell", "covered-table-cell"}
CHARACTERS = {"s": " ", "tab": "\t", "line-break": "\n"}
BESIDE_THE_LINE = {"note-citation", "ruby-text"}
PLACES = {
    **dict.fromkeys(("header", "header-left", "header-first"), "a header"),
    **dict.fromkeys(("footer", "footer-left", "footer-first"), "a footer"),
    "tracked-changes": "a tracked change",
    "meta": "the properties",
    "settings": "the settings",
}
INNER_PLACES = {"annotation": "a comment", "note": "a note", "notes": "the notes"}


class DocumentWalker(Walker):
    def __init__(self, place: str) -> None:
        super().__init__(place)
        self._outer_places: list[str] = []
        self._paragraphs: list[list[str]] = []  # a comment has paragraphs inside a paragraph
        self._paragraph_count = 0
        self._page_count = 0
        self._kind = ""  # of the document, such as "spreadsheet"
        self._sheet = ""
        self._row = 0
        self._next_row = 0
        self._next_column = 0

    def enter(self, name: str, attributes: Attributes) -> None:
        self._outer_places.append(self.place)
        if name in PARAGRAPHS:
            self._paragraphs.append([])
            if not self.place:
                self._paragraph_count += 1
                self.place = f"paragraph {self._paragraph_count}"
        elif name in CHARACTERS and self._paragraphs:
            self._paragraphs[-1].append(CHARACTERS[name])
        elif name in PLACES and not self._paragraphs:
            self.place = PLACES[name]
        elif name in INNER_PLACES:
            self.place = f"{INNER_PLACES[name]} in {self.place}" if self.place else INNER_PLACES[name]
        elif name in ("spreadsheet", "presentation") and not self._kind:
            self._kind = name
        elif name == "page":
            self._page_count += 1
            page = "slide" if self._kind == "presentation" else "page"
            self.place = within(f"{page} {self._page_count}", self.place)
        elif self._kind == "spreadsheet":
            self._enter_in_spreadsheet(name, attributes)
        if attributes and not name.endswith(("-properties", "document-statistic")):
            self.hold_attributes(name, attributes)

    def _enter_in_spreadsheet(self, name: str, attributes: Attributes) -> None:
        if name == "table":
            self._sheet = attribute(attributes, "name")
            self._next_row = 0
            self.place = within(f"the sheet {self._sheet}", self.place)
        elif name == "table-row":
            self._row = self._next_row
            self._next_row += int(attribute(attributes, "number-rows-repeated") or 1)
            self._next_column = 0
        elif name in CELLS:
            self.place = f"cell {cells.column_name(self._next_column)}{self._row + 1} of {self.place}"
            self._next_column += int(attribute(attributes, "number-columns-repeated") or 1)
            if number := attribute(attributes, "value"):  # the cell may show it rounded, or with an exponent
                self.hold(cells.stored_number_text(number))

    def leave(self, name: str) -> None:
        if name in PARAGRAPHS:
            self.add("".join(self._paragraphs.pop()), "\t" if self.place.startswith("cell ") else "\n")
        elif name == "table-row" and self.parts and isinstance(self.parts[-1], Text):
            self.parts[-1] = self.parts[-1]._replace(end="\n")
        self.place = self._outer_places.pop()

    def take_text(self, tag: str, text: str) -> None:
        name = local_name(tag)
        if self._paragraphs and tag.startswith(TEXT_NAMESPACES) and name not in BESIDE_THE_LINE:
            self._paragraphs[-1].append(text)
        elif name != "config-item":
            super().take_text(tag, text)
        elif not LAYOUT_VALUE.fullmatch(text):
            self.hold(text)


def read(file: File) -> Iterator[Part]:
    return DocumentWalker("").read(file.chunks())


def read_package(archive: zipfile.ZipFile) -> Iterator[Part]:
    names = set(archive.namelist())
    if MANIFEST in names and b"encryption-data" in next(members.chunks(archive, archive.getinfo(MANIFEST)), b""):
        yield Unread("", ENCRYPTED)
        return
    for member in sorted(archive.infolist(), key=lambda member: member.filename != "content.xml"):
        folder, _, name = member.filename.rpartition("/")
        if not member.file_size or member.filename.startswith(PASSED_OVER):
            continue
        if folder == "ObjectReplacements" and (
            name in names or f"{name}/content.xml" in names
        ):  # a drawing of an object that is read itself
            continue
        if folder == "Thumbnails":
            yield from members.read_thumbnail(archive, member)
        elif name in MEMBER_PLACES:
            place = within(MEMBER_PLACES[name], f"the embedded {folder}" if folder else "")
            yield from members.walk(archive, member, DocumentWalker(place))
        elif name.endswith((".xml", ".rdf")):
            yield from members.walk(archive, member, DataWalker(f"the part {member.filename}"))
        else:
            yield members.inner(archive, member, "")
