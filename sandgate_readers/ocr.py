"""Reading the text in a picture, with Tesseract."""

import functools
import hashlib
import io
import itertools
import math
import re
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image, ImageChops, ImageFilter, ImageOps

from sandgate_readers.parts import Part, Text, Unread
from sandgate_readers.tilt import line_angles

NO_TESSERACT = "Tesseract is not installed, so text in pictures is not read"
ILLEGIBLE = "A picture seems to show text that could not be made out"
FAILED = "Tesseract could not read a picture"

ICON_PIXELS = 48  # a picture that is no larger either way has no room for a name
LOWEST_LINE_PIXELS = 6
MARGIN_PIXELS = 40
SCREEN_PIXELS = 1920 * 1200  # up to here, letters may be too small for Tesseract, so the picture is enlarged
LONGEST_SIDE = 32_000  # Tesseract refuses more
GRAIN_SHADES = 20  # paper and JPEG vary by so much
UNSURE_PERCENT = 50  # of one word
LEGIBLE_PERCENT = 65  # of all words, on average
CLEAR_PERCENT = 80
LEVEL_DEGREES = 4  # Tesseract itself allows for so much tilt
# With one threshold between ink and paper for the whole picture, a screenshot's grey text is lost.
AS_A_PAGE = ("--psm", "3", "-c", "thresholding_method=2", "-c", "thresholding_kfactor=0.15")
AS_SCATTERED_WORDS = ("--psm", "11")
SPACED_PUNCTUATION = re.compile(r" ?([.@_-]) ?")
REMEMBERED_PICTURES = 256


class Reading(NamedTuple):
    text: str
    confidences: list[float]  # of its words, in percent

    @property
    def confidence(self) -> float:
        return statistics.fmean(self.confidences or [0])

    @property
    def is_illegible(self) -> bool:
        if not self.confidences:
            return False
        unsure_words = sum(confidence < UNSURE_PERCENT for confidence in self.confidences)
        has_many_unsure = unsure_words >= 3 and unsure_words * 5 >= len(self.confidences)
        return has_many_unsure or self.confidence < LEGIBLE_PERCENT


_readings: dict[bytes, Reading] = {}  # by digest, because a logo is on every page


def is_icon(width: int, height: int) -> bool:
    return max(width, height) <= ICON_PIXELS or min(width, height) < LOWEST_LINE_PIXELS


def read_picture(place: str, picture: Image.Image) -> Iterator[Part]:
    if is_icon(*picture.size):
        return
    for grey in _in_grey(picture):
        darkest, lightest = grey.getextrema()
        if darkest == lightest:
            continue
        if not program():
            yield Unread(place, NO_TESSERACT)
            return
        try:
            reading = _remembered_reading(grey)
        except subprocess.CalledProcessError:
            yield Unread(place, FAILED)
            return
        if reading.text:
            yield Text(place, reading.text)
        if reading.is_illegible:
            yield Unread(place, ILLEGIBLE)
            return


def program() -> str | None:
    return shutil.which("tesseract", path="/usr/bin:/usr/local/bin")


@functools.cache
def languages() -> str:
    """Return the installed models for whole scripts, such as Latin. The one for English garbles accented letters."""
    _heading, *installed = _run("--list-langs").splitlines()
    scripts = [name for name in installed if name.removeprefix("script/")[:1].isupper()]
    if not any(name.endswith("Latin") for name in scripts):
        scripts.append("eng")
    return "+".join(scripts)


def _in_grey(picture: Image.Image) -> Iterator[Image.Image]:
    """Yield the picture in shades of grey. One that is mostly clear comes twice, as its ink may be dark or light."""
    if picture.mode.startswith(("I", "F")):
        yield _in_eight_bits(picture)
    elif picture.mode == "LAB":
        yield picture.getchannel("L")
    elif picture.has_transparency_data:
        ink, opacity = picture.convert("RGBA").convert("LA").split()
        is_mostly_clear = sum(opacity.histogram()[:128]) * 2 > picture.width * picture.height
        for paper in ("white", "black") if is_mostly_clear else ("white",):
            yield Image.composite(ink, Image.new("L", picture.size, paper), opacity)
    else:
        yield picture.convert("L")


def _in_eight_bits(picture: Image.Image) -> Image.Image:
    """Scale the shades down. Pillow's own conversion would turn all but the darkest white."""
    shades = picture.convert("F")
    lightest = max(shades.getextrema())
    scale = 255 / lightest if isinstance(lightest, float) and lightest else 1
    return shades.point(lambda shade: shade * scale).convert("L")


def _remembered_reading(grey: Image.Image) -> Reading:
    digest = hashlib.sha256(b"%d " % grey.width + grey.tobytes()).digest()
    if digest not in _readings:
        if len(_readings) >= REMEMBERED_PICTURES:
            _readings.clear()
        _readings[digest] = _best_reading(grey)
    return _readings[digest]


def _best_reading(grey: Image.Image) -> Reading:
    ink = _dark_on_white(grey)
    level = _level_reading(grey, _enlarged(ink))
    angles = line_angles(ink)
    if level.confidences:  # text on its side or head has been read already
        angles = [degrees for degrees in angles if LEVEL_DEGREES < degrees % 90 < 90 - LEVEL_DEGREES]
    if not angles:
        return level
    tilted = _tilted_reading(ink, angles[0])
    # A photo's fence or roof makes lines too. A stray word or two in those is no reason to list it.
    if not tilted.confidences or (tilted.is_illegible and len(tilted.confidences) < 3):
        return level
    better = max(level, tilted, key=lambda reading: sum(reading.confidences))
    return Reading(f"{tilted.text}\n{level.text}", better.confidences)


def _tilted_reading(ink: Image.Image, degrees: int) -> Reading:
    """Read the lines that a turn by `degrees` levels, which may leave them on their head."""
    ink = _trimmed(_enlarged(ink))
    ink = _trimmed(ink.rotate(degrees, Image.Resampling.BILINEAR, expand=True, fillcolor="white"))
    first = _recognise(ink, AS_A_PAGE)
    if first.confidence >= CLEAR_PERCENT:
        return first
    return max(first, _recognise(ink.rotate(180), AS_A_PAGE), key=lambda reading: sum(reading.confidences))


def _level_reading(grey: Image.Image, page: Image.Image) -> Reading:
    upright = _recognise(page, AS_A_PAGE)
    if not upright.confidences:
        page = _enlarged(grey)
        upright = _recognise(page, AS_SCATTERED_WORDS)
    if not upright.confidences or upright.confidence >= CLEAR_PERCENT:
        return upright
    # Text on its head comes out as other letters, of which Tesseract is half sure.
    best = upright
    for degrees in (180, 90, 270):
        turned = _recognise(page.rotate(degrees, expand=True), AS_A_PAGE)
        if sum(turned.confidences) > sum(best.confidences) and turned.confidence > best.confidence:
            best = turned
        if best.confidence >= CLEAR_PERCENT:
            break
    return upright if best is upright else Reading(f"{best.text}\n{upright.text}", best.confidences)


def _dark_on_white(grey: Image.Image) -> Image.Image:
    """Take the background away. Tesseract drops words that are light on dark, as in a terminal or a sidebar."""
    step = max(6, math.isqrt(grey.width * grey.height) // 200)
    coarse = grey.resize((grey.width // step + 1, grey.height // step + 1), Image.Resampling.NEAREST)
    # Each pixel becomes what most around it are, so the letters vanish.
    background = coarse.filter(ImageFilter.MedianFilter(9)).resize(grey.size, Image.Resampling.NEAREST)
    ink = ImageChops.difference(grey, background).point(lambda shade: max(0, shade - GRAIN_SHADES))
    return ImageOps.autocontrast(ImageOps.invert(ink))


def _trimmed(ink: Image.Image) -> Image.Image:
    return ImageOps.expand(ink.crop(ImageOps.invert(ink).getbbox()), MARGIN_PIXELS, "white")


def _enlarged(grey: Image.Image) -> Image.Image:
    if grey.width * grey.height > SCREEN_PIXELS or max(grey.size) * 2 > LONGEST_SIDE:
        return grey
    return grey.resize((grey.width * 2, grey.height * 2), Image.Resampling.BICUBIC)


def _recognise(grey: Image.Image, options: tuple[str, ...]) -> Reading:
    # Tesseract gets plain pixels, so that only Pillow parses what a stranger made.
    pixels = io.BytesIO()
    grey.save(pixels, "PPM")
    table = _run("-", "-", "-l", languages(), *options, "-c", "tessedit_create_tsv=1", given=pixels.getvalue())
    # A row has five numbers that name its line, the word's number, its box, the confidence and the word.
    rows = [row.split("\t") for row in table.split("\n")[1:]]
    words = [row for row in rows if len(row) == 12 and row[11].strip()]
    lines = [" ".join(row[11] for row in line) for _, line in itertools.groupby(words, key=lambda row: row[:5])]
    # Tesseract tends to see a space beside the dots in an address.
    lines += [SPACED_PUNCTUATION.sub(r"\1", line) for line in lines if "@" in line and " " in line]
    # Specks and lines are often taken for a letter or two.
    confidences = [float(row[10]) for row in words if sum(map(str.isalnum, row[11])) >= 3]
    return Reading("\n".join(lines), confidences)


def _run(*arguments: str, given: bytes = b"") -> str:
    command = [program() or "tesseract", *arguments]
    done = subprocess.run(command, input=given, env={"OMP_THREAD_LIMIT": "1"}, capture_output=True, check=True)
    return done.stdout.decode(errors="replace")
