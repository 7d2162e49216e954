"""Reading a page of a PDF file: its text, and with Tesseract whatever else may show words."""

import ctypes
import itertools
import math
import re
import statistics
from collections.abc import Iterator
from typing import Any

import pypdfium2 as pdfium
from PIL import Image, ImageOps
from pypdfium2 import raw

from sandgate_readers import ocr
from sandgate_readers.parts import Part, Text, Unread
from sandgate_readers.pictures import MAX_PIXELS, TOO_LARGE

DOTS_PER_POINT = 300 / 72
MAX_DRAWN_PIXELS = 40_000_000
MARGIN_PIXELS = 20
MAX_SINGLE_PICTURES = 30
BOX_SEGMENTS = 5  # a path with more may be the outline of a letter
WORD_SEGMENTS = 50  # the outlines of a short word have at least so many
# As parts of a line's height
NARROWEST_SPACE = 0.18
WIDEST_SPREAD = 0.6
UNKNOWN_FONT = "A font does not say which letters it draws, and they could not be made out"

LONG_WORD = re.compile(r"[^\W\d]{6,}")
BEFORE_LAST_LETTER = re.compile(r" (?=\S(?!\w)|[^\w\s])")
SPREAD_LETTERS = re.compile(r"(?<!\S)(?:(?:ff?[il]?|\S) ){3,}\S")  # a ligature stays in one piece
SOFT_HYPHEN = re.compile("[\x02\ufffe]|\xad\n?")  # the first two are PDFium's marks for one that ends a line
HYPHENATED = re.compile("(?<=\\w)(?:[\x02\ufffe]|[-\u2010\xad] ?\n)(?=\\w)")
# One such character is a bullet or a symbol. Several are words in a font without a table of its letters.
GARBAGE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]{3}")
# TeX draws an accent, and then the letter under it.
ACCENTS = dict(
    zip(
        "\xa8\xb4`\u02c6\u02dc\u02c7\u02d8\u02da\u02dd\u02d9\xaf\xb8",
        "\u0308\u0301\u0300\u0302\u0303\u030c\u0306\u030a\u030b\u0307\u0304\u0327",
        strict=True,
    )
)
LOOSE_ACCENT = re.compile(f"([{''.join(ACCENTS)}]) ?([^\\W\\d])")

Handle = Any  # PDFium's pointer to an object on a page


def read_page(page: pdfium.PdfPage, place: str) -> Iterator[Part]:
    text_page = page.get_textpage()
    extracted = text_page.get_text_range(errors="replace")
    text = extracted.replace("\r\n", "\n")
    closed_up = _without_false_spaces(text_page, extracted).replace("\r\n", "\n")
    is_garbled = bool(GARBAGE.search(text)) or _has_unknown_letters(text_page)
    text_page.close()
    if text.strip():
        for version in dict.fromkeys([closed_up, text]):
            yield from (Text(place, reading) for reading in _readings(version))

    objects: dict[int, list[Handle]] = {
        raw.FPDF_PAGEOBJ_TEXT: [],
        raw.FPDF_PAGEOBJ_IMAGE: [],
        raw.FPDF_PAGEOBJ_PATH: [],
    }
    for kind, handle in _objects(page, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject):
        objects.setdefault(kind, []).append(handle)
    pictures = [pdfium.PdfObject(handle, page=page, pdf=page.pdf) for handle in objects[raw.FPDF_PAGEOBJ_IMAGE]]
    # Scanners cut a page into strips or layers, which make sense only together.
    is_pieced = len(pictures) > MAX_SINGLE_PICTURES or _any_touch(pictures)
    if len(pictures) <= MAX_SINGLE_PICTURES:
        # A picture by itself has all of its pixels, also those that the page covers or crops.
        for picture in pictures:
            yield from _read_picture(page, picture, f"a picture on {place}")

    has_text = bool(text.strip())
    is_unexplained = not has_text and not pictures and any(objects.values())
    must_be_drawn = is_garbled or is_pieced or is_unexplained
    if not must_be_drawn and not _may_be_letters(objects[raw.FPDF_PAGEOBJ_PATH]):
        return
    if has_text and not is_garbled:
        _hide(objects[raw.FPDF_PAGEOBJ_TEXT])
    if not is_pieced:
        _hide(objects[raw.FPDF_PAGEOBJ_IMAGE])
    parts = list(ocr.read_picture(place, _drawn(page)))
    if is_garbled and not parts:
        yield Unread(place, UNKNOWN_FONT)
    # Tesseract takes a chart's marks for a few letters that it can't make out.
    long_words = [word for part in parts if isinstance(part, Text) for word in LONG_WORD.findall(part.text)]
    is_chart = not must_be_drawn and len(long_words) < 2
    yield from (part for part in parts if not (is_chart and part == Unread(place, ocr.ILLEGIBLE)))


def _readings(text: str) -> Iterator[str]:
    """Yield the text, and the lines that can be read in another way too."""
    yield SOFT_HYPHEN.sub("", HYPHENATED.sub("", text))
    # The hyphen may belong to a double name.
    kept = HYPHENATED.sub("\0", text)
    if "\0" in kept:
        yield "\n".join(_lines_around(kept, "\0")).replace("\0", "-")
    if LOOSE_ACCENT.search(text):
        yield LOOSE_ACCENT.sub(lambda match: match[2] + ACCENTS[match[1]], HYPHENATED.sub("", text))


def _without_false_spaces(text_page: pdfium.PdfTextPage, text: str) -> str:
    """PDFium sees spaces between a heading's spread letters, and before each word's last one in a scanner's text."""
    candidates = (space.start() for space in BEFORE_LAST_LETTER.finditer(text))
    false_spaces = {space for space in candidates if _width_of_space(text_page, space) < NARROWEST_SPACE}
    for run in SPREAD_LETTERS.finditer(text):
        widths = {space: _width_of_space(text_page, space) for space in range(*run.span()) if text[space] == " "}
        # Words are further apart than letters.
        widest = min(1.3 * statistics.median(widths.values()), WIDEST_SPREAD)
        false_spaces.update(space for space, width in widths.items() if width < widest)
    borders = [-1, *sorted(false_spaces), len(text)]
    return "".join(text[start + 1 : end] for start, end in itertools.pairwise(borders))


def _width_of_space(text_page: pdfium.PdfTextPage, text_index: int) -> float:
    """Return the gap in which PDFium saw a space, as a part of the line's height. One that is written is infinite."""
    index = raw.FPDFText_GetCharIndexFromTextIndex(text_page, text_index)
    if not 0 < index < text_page.count_chars() - 1 or raw.FPDFText_IsGenerated(text_page, index) != 1:
        return math.inf
    left, bottom, right, top = text_page.get_charbox(index - 1, loose=True)
    next_left, next_bottom, next_right, next_top = text_page.get_charbox(index + 1, loose=True)
    gap: float = max(next_left - right, left - next_right, next_bottom - top, bottom - next_top)
    size: float = max(top - bottom, right - left)
    return gap / size if size else math.inf


def _lines_around(text: str, mark: str) -> Iterator[str]:
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if any(mark in near for near in lines[max(0, index - 1) : index + 2]):
            yield line


def _has_unknown_letters(text_page: pdfium.PdfTextPage) -> bool:
    """Look for three characters in a row for which PDFium had only a glyph's number."""
    is_unknown = raw.FPDFText_HasUnicodeMapError
    handle = text_page.raw
    for index in range(0, text_page.count_chars(), 3):
        if is_unknown(handle, index) == 1:
            near = "".join(str(is_unknown(handle, other)) for other in range(max(0, index - 2), index + 3))
            if "111" in near:
                return True
    return False


def _objects(parent: Handle, count: Any, get: Any) -> Iterator[tuple[int, Handle]]:
    for index in range(count(parent)):
        handle = get(parent, index)
        kind = raw.FPDFPageObj_GetType(handle)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            yield from _objects(handle, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject)
        else:
            yield kind, handle


def _any_touch(pictures: list[pdfium.PdfImage]) -> bool:
    for one, other in itertools.combinations([picture.get_bounds() for picture in pictures], 2):
        left, bottom = map(max, one[:2], other[:2])
        right, top = map(min, one[2:], other[2:])
        if left <= right + 1 and bottom <= top + 1:
            return True
    return False


def _may_be_letters(paths: list[Handle]) -> bool:
    counts = ((raw.FPDFPath_CountSegments(path), path) for path in paths)
    return sum(count for count, path in counts if count > BOX_SEGMENTS and _is_filled(path)) >= WORD_SEGMENTS


def _is_filled(path: Handle) -> bool:
    fill_mode = ctypes.c_int()
    raw.FPDFPath_GetDrawMode(path, fill_mode, ctypes.c_int())
    return fill_mode.value != raw.FPDF_FILLMODE_NONE


def _hide(handles: list[Handle]) -> None:
    for handle in handles:
        raw.FPDFPageObj_SetIsActive(handle, False)


def _read_picture(page: pdfium.PdfPage, picture: pdfium.PdfImage, place: str) -> Iterator[Part]:
    width, height = picture.get_px_size()
    if width * height > MAX_PIXELS:
        yield Unread(place, TOO_LARGE)
    elif not ocr.is_icon(width, height):
        # Draw it with its mask, a dot for each pixel, and mirrored if the page mirrors it.
        placed = picture.get_matrix()
        is_mirrored = placed.a * placed.d < placed.b * placed.c
        picture.set_matrix(pdfium.PdfMatrix(width, 0, 0, -height if is_mirrored else height, 0, 0))
        try:
            pixels = picture.get_bitmap(render=True, scale_to_original=False).to_pil()
        finally:
            picture.set_matrix(placed)
        quarters = round((math.degrees(math.atan2(placed.b, placed.a)) - page.get_rotation()) / 90)
        yield from ocr.read_picture(place, pixels.rotate(quarters * 90, expand=True))


def _drawn(page: pdfium.PdfPage) -> Image.Image:
    """Return the part of the page that isn't blank, as a picture."""
    width, height = page.get_size()
    scale = min(DOTS_PER_POINT, math.sqrt(MAX_DRAWN_PIXELS / (width * height)))
    drawing = page.render(scale=scale, grayscale=True).to_pil().convert("L")
    inked = drawing.crop(ImageOps.invert(drawing).getbbox() or (0, 0, 1, 1))
    return ImageOps.expand(inked, MARGIN_PIXELS, "white")
