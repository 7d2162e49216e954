"""Walking the XML of an office document as a stream, so that a large one fits in memory."""

import binascii
import functools
import re
from collections.abc import Iterable, Iterator, Mapping

from lxml import etree

from sandgate_readers.parts import Inner, Part, Text

Attributes = Mapping[str, str]

FEED_BYTES = 2**16
MAX_HELD_VALUES = 10_000
BASE64_ELEMENTS = {"binary-data", "binData", "binaryData"}
# Sizes, colours, ids and the formats' own addresses. A customer's number would be found in them by chance.
LAYOUT_VALUE = re.compile(
    r"-?\d{0,8}(\.\d+)?(%|cm|mm|in|pt|px|\*)?|#?[0-9A-Fa-f]{6}|[0-9A-F]{8}|\{[0-9A-Fa-f-]{36}\}|rId\d+|true|false"
    r"|http://schemas\.(openxmlformats\.org|microsoft\.com)/\S*"
)
FONT_ATTRIBUTES = {"ascii", "hAnsi", "eastAsia", "cs", "typeface", "panose", "font-name", "font-family", "gfxdata"}
FONT_ELEMENTS = {"rFont", "font", "font-face", "altName", "mathFont"}
# In these, a short number is something that a person typed.
TYPED_ATTRIBUTES = {
    *("v", "value", "string-value", "current-value", "name", "descr", "title", "author", "userId"),
    *("display", "displayText", "tooltip", "string", "text", "prompt"),
}
TYPED_ELEMENTS = {"docVar", "default", "listEntry", "filter", "customFilter", "alias", "tag"}


@functools.lru_cache(maxsize=4096)
def local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def attribute(attributes: Attributes, name: str) -> str:
    """Return an attribute's value, whatever its namespace, which differs between a format's editions."""
    return next((value for key, value in attributes.items() if local_name(key) == name), "")


class Walker:
    """A target for lxml's parser, which gathers all text and all attributes that aren't layout.

    By itself it takes each element's text alone. A subclass joins the pieces of a paragraph, and names places.
    """

    def __init__(self, place: str) -> None:
        self.place = place
        self.parts: list[Part] = []
        self._open_tags: list[str] = []
        self._characters: list[str] = []
        self._values: dict[str, str] = {}  # each with its first place

    def read(self, chunks: Iterable[bytes], *, recover: bool = False) -> Iterator[Part]:
        parser = etree.XMLParser(target=self, huge_tree=True, recover=recover)  # type: ignore[call-overload]
        for chunk in chunks:
            for start in range(0, len(chunk), FEED_BYTES):
                parser.feed(chunk[start : start + FEED_BYTES])
                if len(self._values) > MAX_HELD_VALUES:
                    self.close()
                yield from self.parts
                self.parts.clear()
        parser.close()
        yield from self.parts

    def enter(self, name: str, attributes: Attributes) -> None:
        self.hold_attributes(name, attributes)

    def leave(self, name: str) -> None:
        pass

    def take_text(self, tag: str, text: str) -> None:
        """Take characters that stand directly in the element `tag`."""
        if local_name(tag) not in BASE64_ELEMENTS:
            self.add(text)
        elif text.strip():
            self.parts.append(Inner(self.place, "", [binascii.a2b_base64(text + "==")]))

    def add(self, text: str, end: str = "\n") -> None:
        if text.strip():
            self.parts.append(Text(self.place, text, end))

    def hold(self, value: str, place: str = "") -> None:
        """Keep a value for later, so that it doesn't come between two texts that follow each other."""
        self._values.setdefault(value, place or self.place)

    def hold_attributes(self, name: str, attributes: Attributes) -> None:
        if name in FONT_ELEMENTS:
            return
        for key, value in attributes.items():
            if value in self._values:
                continue
            key = local_name(key)
            is_typed = key in TYPED_ATTRIBUTES or name in TYPED_ELEMENTS
            if is_typed or not (key in FONT_ATTRIBUTES or LAYOUT_VALUE.fullmatch(value)):
                self.hold(value)

    # The parser calls the rest.

    def start(self, tag: str, attributes: Attributes) -> None:
        if self._characters:
            self._pass_on_characters()
        self._open_tags.append(tag)
        self.enter(local_name(tag), attributes)

    def end(self, tag: str) -> None:
        if self._characters:
            self._pass_on_characters()
        self._open_tags.pop()
        self.leave(local_name(tag))

    def data(self, text: str) -> None:
        self._characters.append(text)

    def comment(self, text: str) -> None:
        self.hold(text)

    def pi(self, target: str, text: str | None) -> None:
        self.hold(text or target)

    def close(self) -> None:
        by_place: dict[str, list[str]] = {}
        for value, place in self._values.items():
            by_place.setdefault(place, []).append(value)
        self.parts += [Text(place, "\n".join(values)) for place, values in by_place.items()]
        self._values.clear()

    def _pass_on_characters(self) -> None:
        text = "".join(self._characters)
        self._characters.clear()
        self.take_text(self._open_tags[-1], text)


class DataWalker(Walker):
    """A walker for XML that is no part of a format, in which any attribute may be data."""

    def hold_attributes(self, name: str, attributes: Attributes) -> None:
        for value in attributes.values():
            self.hold(value)


def within(place: str, outer: str) -> str:
    return f"{place} of {outer}" if place and outer else place or outer
