"""Reading Word, Excel and PowerPoint files, member by member. Their relationships say what each member is."""

import functools
import posixpath
import urllib.parse
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

from lxml import etree

from sandgate_readers import binary_sheets, members, worksheets
from sandgate_readers.markup import DataWalker, Walker, local_name
from sandgate_readers.office_text import TextWalker
from sandgate_readers.parts import File, Part, Raw, Text, Unread
from sandgate_readers.reasons import CACHED_NUMBERS

MAX_PARSED_BYTES = 2**26  # for a member that is held in memory as a tree
MAX_TEMPLATE_BYTES = 2**19
# By the last word of a relationship's type. Any other member is at the place of the one that refers to it.
PLACES = {
    "header": "a header",
    "footer": "a footer",
    "footnotes": "a footnote",
    "endnotes": "an endnote",
    "comments": "a comment",
    "threadedComment": "a comment",
    "notesSlide": "the notes",
    "chart": "a chart",
    "diagramData": "a diagram",
}
PLACES_OF_THE_WHOLE = {
    **dict.fromkeys(("core-properties", "extended-properties", "custom-properties"), "the properties"),
    **dict.fromkeys(("people", "person", "authors", "commentAuthors"), "the list of authors"),
    **dict.fromkeys(("slideMaster", "slideLayout", "notesMaster", "handoutMaster"), "a master slide"),
    **dict.fromkeys(("pivotCacheDefinition", "pivotCacheRecords"), "the data of a pivot table"),
    **dict.fromkeys(("settings", "numbering", "webSettings", "presProps", "viewProps"), "the settings"),
    "externalLink": "the data of a linked workbook",
    "customXml": "the custom data",
    "glossaryDocument": "the building blocks",
    "printerSettings": "the printer's settings",
}
FORMATTING = {"styles", "stylesWithEffects", "theme", "fontTable", "tableStyles", "calcChain"}
# All that a person can type in those is in these elements.
NAMES = ("{*}aliases", "{*}cellStyle", "{*}numFmt", "{*}theme", "{*}clrScheme", "{*}fontScheme", "{*}tblStyle")
NAME_ATTRIBUTES = {"val", "name", "styleName", "formatCode"}
FROM_TEMPLATES = {*FORMATTING, "slideMaster", "slideLayout", "notesMaster", "numbering"}
SHEETS = {"worksheet", "xlMacrosheet", "dialogsheet"}
FILES = {"image", "package", "oleObject", "aFChunk", "vbaProject", "activeXControlBinary", "attachedToolbars"}


class Role(NamedTuple):
    kind: str
    place: str


class Link(NamedTuple):
    id: str
    kind: str
    target: str  # a member's name in lower case, or an address outside the file
    is_member: bool


class Package:
    def __init__(self, file: File, archive: zipfile.ZipFile) -> None:
        self._file = file
        self._archive = archive
        self._members = {member.filename.lower(): member for member in archive.infolist()}
        self._roles: dict[str, Role] = {}
        self._parsed_links: set[zipfile.ZipInfo] = set()
        self._addresses: list[Text] = []
        self._workbook = worksheets.Workbook()

    def read(self) -> Iterator[Part]:
        self._assign_roles()
        if "xl/workbook.bin" in self._members:
            yield from self._read_binary_cells()
        for member in self._in_order():
            if member.file_size and member not in self._parsed_links:
                yield from self._read_member(member)
        yield from self._addresses
        yield from self._workbook.unused_strings()

    def _in_order(self) -> list[zipfile.ZipInfo]:
        """Return the members as a person would read them, but first those that the sheets need."""
        names = sorted(self._roles, key=lambda name: _stage(self._roles[name].kind))
        ranks = {name: rank for rank, name in enumerate(names)}
        return sorted(self._archive.infolist(), key=lambda member: ranks.get(member.filename.lower(), len(ranks)))

    def _assign_roles(self) -> None:
        sources = [("", Role("", ""))]
        for source, role in sources:  # it grows, so that a slide is named before whatever links to it
            links = self._links_of(source)
            named = self._sheets_and_slides(source) if role.kind == "officeDocument" else {}
            ranks = {link_id: rank for rank, link_id in enumerate(named)}
            for link in sorted(links, key=lambda link: (link.kind != "officeDocument", ranks.get(link.id, len(ranks)))):
                if not link.is_member:
                    self._addresses.append(Text(_inside("a link", role.place), link.target))
                elif link.target not in self._roles:
                    self._roles[link.target] = Role(link.kind, named.get(link.id) or _place(link.kind, role.place))
                    sources.append((link.target, self._roles[link.target]))

    def _links_of(self, source: str) -> list[Link]:
        folder, name = posixpath.split(source)
        member = self._members.get(posixpath.join(folder, "_rels", f"{name}.rels"))
        tree = self._parsed(member)
        if member is None or tree is None:
            return []
        self._parsed_links.add(member)
        links = []
        for element in tree.iterchildren("*"):
            target = element.get("Target", "")
            path = posixpath.normpath(posixpath.join("/", folder, urllib.parse.unquote(target))).lstrip("/").lower()
            is_member = path in self._members
            kind = element.get("Type", "").rpartition("/")[2]
            links.append(Link(element.get("Id", ""), kind, path if is_member else target, is_member))
        return links

    def _sheets_and_slides(self, main: str) -> dict[str, str]:
        """Return their places, in order, by the ids of their relationships."""
        tree = None if main.startswith("word/") else self._parsed(self._members[main])
        if tree is None:
            return {}
        if any(settings.get("date1904") in ("1", "true") for settings in tree.iterfind("{*}workbookPr")):
            self._workbook.epoch = worksheets.EPOCH_OF_OLD_MACS
        places = {_link_id(sheet): f"the sheet {sheet.get('name')}" for sheet in tree.iterfind("{*}sheets/{*}sheet")}
        for number, slide in enumerate(tree.iterfind("{*}sldIdLst/{*}sldId"), 1):
            places[_link_id(slide)] = f"slide {number}"
        return places

    def _parsed(self, member: zipfile.ZipInfo | None) -> etree._Element | None:
        """Return a member as a tree. If that fails, it is walked like any other, which says what is wrong."""
        if member is None or member.file_size > MAX_PARSED_BYTES:
            return None
        try:
            return etree.fromstring(self._archive.read(member))
        except (etree.XMLSyntaxError, *members.ZIP_ERRORS):
            return None

    def _read_member(self, member: zipfile.ZipInfo) -> Iterator[Part]:
        name = member.filename.lower()
        kind, place = self._roles.get(name) or Role("", f"the part {member.filename}")
        if kind == "font":
            return
        if kind == "thumbnail":
            yield from members.read_thumbnail(self._archive, member)
        elif kind == "printerSettings":
            yield Raw(place, members.chunks(self._archive, member))
        elif known := self._from_template(member, kind, place):
            yield from known
        elif kind in FORMATTING and (tree := self._parsed(member)) is not None:
            yield _names_in(tree)
            self._workbook.take_formats(tree)
        elif kind not in FILES and name.endswith((".xml", ".vml", ".rels")):
            yield from members.walk(self._archive, member, self._walker(name, kind, place))
        elif kind and kind not in FILES and name.endswith(".bin") and "xl/workbook.bin" in self._members:
            yield from self._read_binary_member(member, kind, place)
        else:
            yield members.inner(self._archive, member, place if kind else "")

    def _from_template(self, member: zipfile.ZipInfo, kind: str, place: str) -> tuple[Part, ...]:
        """Return the parts of a small member that came with a template, and nothing for any other."""
        has_number_formats = member.filename.lower() == "xl/styles.xml"
        if kind not in FROM_TEMPLATES or has_number_formats or member.file_size > MAX_TEMPLATE_BYTES:
            return ()
        try:
            return _read_template(self._archive.read(member), kind, place)
        except (*members.XML_ERRORS, *members.ZIP_ERRORS):
            return ()

    def _walker(self, name: str, kind: str, place: str) -> Walker:
        if kind in SHEETS:
            return worksheets.SheetWalker(place, self._workbook)
        if kind == "sharedStrings":
            return worksheets.SharedStringsWalker(self._workbook)
        if kind == "customXml" or not (kind or name.startswith(("word/", "xl/", "ppt/", "[content_types]"))):
            return DataWalker(place)
        return TextWalker(place)

    def _read_binary_cells(self) -> Iterator[Part]:
        for name, role in self._roles.items():
            if role.kind in SHEETS:
                with self._archive.open(self._members[name]) as sheet:
                    if binary_sheets.spans_too_many_cells(sheet.read(1024)):
                        yield Unread("", binary_sheets.FAR_APART)
                        return
        yield from binary_sheets.read_cells(self._file)

    def _read_binary_member(self, member: zipfile.ZipInfo, kind: str, place: str) -> Iterator[Part]:
        """Read the text that Calamine leaves out, such as comments, headers and the strings in formulas."""
        if kind not in FORMATTING and kind != "xlBinaryIndex":
            yield Text(place, "\n".join(binary_sheets.xlsb_strings(self._archive.read(member))))
        if kind in ("pivotCacheDefinition", "externalLink"):
            yield Unread(place, CACHED_NUMBERS)


def _stage(kind: str) -> int:
    if kind in ("sharedStrings", "styles"):
        return 0
    return 2 if kind in PLACES_OF_THE_WHOLE else 1


def _place(kind: str, outer: str) -> str:
    if kind in PLACES:
        return _inside(PLACES[kind], outer)
    return PLACES_OF_THE_WHOLE.get(kind, outer)


def _inside(place: str, outer: str) -> str:
    return f"{place} in {outer}" if outer else place


def _link_id(element: etree._Element) -> str:
    return next((str(value) for key, value in element.items() if key != "id" and local_name(key) == "id"), "")


@functools.lru_cache(maxsize=64)
def _read_template(xml: bytes, kind: str, place: str) -> tuple[Part, ...]:
    """Read a member that many documents share. In a short document, such members are most of the XML."""
    if kind in FORMATTING:
        return (_names_in(etree.fromstring(xml)),)
    return tuple(TextWalker(place).read([xml]))


def _names_in(styles: etree._Element) -> Text:
    names = [etree.tostring(styles, method="text", encoding="unicode").strip()]
    for element in (*styles.iter(*NAMES), *styles.iterfind("{*}style/{*}name")):
        names += [value for key, value in element.items() if local_name(key) in NAME_ATTRIBUTES]
    return Text("the styles", "\n".join(names))
