"""Reading pictures: the text that they show, and what is recorded with them."""

import io
import re
import warnings
from collections.abc import Iterator

from PIL import ExifTags, Image, ImageOps, ImageSequence

from sandgate_readers import ocr
from sandgate_readers.parts import File, Inner, Part, Text, Unread
from sandgate_readers.strings import decoded, strings_in

# Pillow knows more, among them one for which it would start Ghostscript.
FORMATS = ("PNG", "JPEG", "GIF", "TIFF", "BMP", "WEBP", "AVIF", "JPEG2000", "ICO", "PPM")
MAX_PIXELS = 100_000_000
MAX_ANIMATION_FRAMES = 20
METADATA = "the metadata"
TOO_LARGE = "A picture has more than 100 million pixels"
LONG_ANIMATION = f"Only {MAX_ANIMATION_FRAMES} frames of an animation were read"
# These say how to show the pixels, or are read tag by tag.
NOT_WORDS = {"icc_profile", "transparency", "exif", "mp", ExifTags.Base.InterColorProfile}
PNG_END = b"IEND\xaeB`\x82"
JPEG_SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
GIF_END = b"\0;"
JPEG_END = b"\xff\xd9"
# The tags that say where a TIFF's pixels start, and how many bytes they have
TIFF_PIXELS = (
    (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts),
    (ExifTags.Base.TileOffsets, ExifTags.Base.TileByteCounts),
)

Image.MAX_IMAGE_PIXELS = None  # each frame is checked here instead, so that the metadata is still read
warnings.filterwarnings("ignore", module="PIL")


def read(file: File) -> Iterator[Part]:
    file.stream.seek(0)
    picture = Image.open(file.stream, formats=FORMATS)
    seen: set[str] = set()
    for place, frame in _frames(picture):
        if frame.width * frame.height > MAX_PIXELS:
            yield Unread(place, TOO_LARGE)
            if picture.format == "PNG":  # Pillow would decode it to look for more metadata
                yield from (Text(METADATA, text) for text in _words(picture.info))
                return
        else:
            yield from ocr.read_picture(place, ImageOps.exif_transpose(frame))
        for text in _metadata(frame):
            if text not in seen:
                seen.add(text)
                yield Text(METADATA, text)
    if _is_animation(picture) and _frame_count(picture) > MAX_ANIMATION_FRAMES:
        yield Unread("", LONG_ANIMATION)
    yield from _appended(file, picture.format)


def _frame_count(picture: Image.Image) -> int:
    return getattr(picture, "n_frames", 1)


def _is_animation(picture: Image.Image) -> bool:
    return picture.format != "TIFF" and _frame_count(picture) > 1


def _frames(picture: Image.Image) -> Iterator[tuple[str, Image.Image]]:
    count = _frame_count(picture)
    if count == 1:
        yield "", picture
    elif _is_animation(picture):
        # Spread evenly, and with the last, which in a recording of a screen shows the most.
        steps = MAX_ANIMATION_FRAMES - 1
        for index in sorted({step * (count - 1) // steps for step in range(steps + 1)}):
            picture.seek(index)
            yield f"frame {index + 1}", picture
    else:
        for number, page in enumerate(ImageSequence.Iterator(picture), 1):
            yield f"page {number}", page


def _metadata(picture: Image.Image) -> Iterator[str]:
    exif = picture.getexif()
    yield from _words(dict(exif))
    for directory in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
        yield from _words(exif.get_ifd(directory))
    yield from _words(picture.info)
    for _, segment in getattr(picture, "applist", ()):
        if not segment.startswith((b"Exif", b"JFIF", b"ICC_PROFILE")):
            yield from _words(segment)
    yield from _words([chunk[1] for chunk in getattr(picture, "private_chunks", ())])


def _words(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _words([entry for key, entry in value.items() if key not in NOT_WORDS])
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _words(entry)
    elif isinstance(value, bytes):
        yield from strings_in(value)
    elif isinstance(value, str):
        yield from _mended(value)


def _mended(text: str) -> Iterator[str]:
    # ImageMagick keeps a PNG's EXIF and IPTC in hexadecimal.
    if profile := re.fullmatch(r"\n(\w+)\n *\d+\n((?:[0-9a-f]{2}\n?)+)", text):
        if profile[1] not in ("icc", "icm"):
            yield from strings_in(bytes.fromhex(profile[2]))
    elif max(text, default="") <= "\xff":  # Pillow takes any text for Latin-1, but most programs write UTF-8
        yield decoded(text.encode("latin-1"))
    else:
        yield text


def _appended(file: File, form: str | None) -> Iterator[Part]:
    """Yield what follows the picture, such as an archive, or the rest of a screenshot that was cropped in place."""
    file.stream.seek(0)
    rest = _after_picture(file.stream.read(), form)
    if rest.strip(b"\0\xff\r\n "):
        yield Inner("the data after the picture", "", [rest])


def _after_picture(data: bytes, form: str | None) -> bytes:
    match form:
        case "PNG":
            return data.partition(PNG_END)[2]
        case "JPEG" | "MPO":
            return _after_jpeg(data)
        case "GIF":
            return data.rpartition(GIF_END)[2]
        case "TIFF":
            return _after_tiff(data)
        case "WEBP":
            return data[8 + int.from_bytes(data[4:8], "little") :]
        case "BMP":
            return data[int.from_bytes(data[2:6], "little") or len(data) :]
    return b""


def _after_jpeg(data: bytes) -> bytes:
    offset = 0
    while segment := JPEG_SEGMENT.search(data, offset):
        offset = segment.end()
        if segment[0] == JPEG_END:
            return data[offset:]
        offset += int.from_bytes(data[offset : offset + 2], "big")
    return b""


class _WatchedStream(io.BytesIO):
    furthest = 0

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self.furthest = max(self.furthest, self.tell())
        return data


def _after_tiff(data: bytes) -> bytes:
    """A TIFF has no mark at its end. It ends with the last of its tags, which Pillow reads, or of its pixels."""
    stream = _WatchedStream(data)
    end = 0
    for page in ImageSequence.Iterator(Image.open(stream, formats=["TIFF"])):
        list(_metadata(page))
        tags = page.tag_v2  # type: ignore[attr-defined]
        for starts, sizes in TIFF_PIXELS:
            for start, size in zip(tags.get(starts, ()), tags.get(sizes, ()), strict=False):
                end = max(end, start + size)
    return data[max(end, stream.furthest) :]
